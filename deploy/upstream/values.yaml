# For upstream's chart (gitlab/gitlab-runner), after your own values. The switch is this and no more.
image:
  registry: registry.example.com
  image: ci/gitlab-runner
  tag: "1.0"
