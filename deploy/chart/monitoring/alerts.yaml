groups:
  - name: gitlab-runner
    rules:
      - alert: GitLabRunnerAbsent
        expr: absent(gitlab_runner_ready)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No runner is being scraped
          description: No manager is running, or none has a runner in its config. Jobs stay in GitLab's queue.

      - alert: GitLabRunnerNotReady
        expr: max by (runner_name) (gitlab_runner_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Runner {{ $labels.runner_name }} takes no jobs
          description: It cannot use its cluster, GitLab refuses its token, or its entry has a fault. Run `gitlab-runner doctor` in its pod.

      - alert: GitLabRunnerCannotAskForJobs
        # A manager whose slots are full asks for nothing either, so this needs attempts without answers.
        expr: >-
          sum by (job, instance) (rate(gitlab_runner_api_request_retries_total{path="/api/v4/jobs/request"}[5m])) > 0
          unless
          sum by (job, instance) (rate(gitlab_runner_api_request_statuses_total{endpoint="request_job", status=~"2.."}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: GitLab does not answer the manager at {{ $labels.instance }}
          description: Every request for a job fails. The manager's log has the cause.

      - alert: GitLabRunnerSystemFailures
        expr: >-
          sum by (runner_name) (increase(gitlab_runner_failed_jobs_total{failure_reason="runner_system_failure"}[30m]))
          > clamp_min(0.05 * sum by (runner_name) (increase(gitlab_runner_jobs_total[30m])), 2.5)
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the jobs of {{ $labels.runner_name }} fail through no fault of their scripts
          description: The last lines of each job's log name the cause, such as an eviction or a lack of memory.

      - alert: GitLabRunnerFull
        expr: sum by (job, instance) (gitlab_runner_jobs) >= max by (job, instance) (gitlab_runner_concurrent)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The manager at {{ $labels.instance }} has had no free slot for 30 minutes
          description: Raise `concurrent`, or add a replica.

      - alert: GitLabRunnerConfigRefused
        expr: >-
          increase(gitlab_runner_configuration_loading_error_total[1h]) > 0
          unless increase(gitlab_runner_configuration_loaded_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: The manager at {{ $labels.instance }} has refused a new config
          description: It goes on with the old one, but would not start again. Its log names the key.

      - alert: GitLabRunnerConfigFault
        expr: max by (runner_name, part) (gitlab_runner_configuration_faults) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The config of {{ or $labels.runner_name "a manager" }} has a fault, which affects its {{ $labels.part }}
          description: That part is off, or will be after the next restart. `gitlab-runner lint` names the key.

      - alert: GitLabRunnerSlowStarts
        expr: >-
          histogram_quantile(0.9, sum by (runner_name, le)
          (rate(gitlab_runner_kubernetes_pod_startup_seconds_bucket{phase="waiting_for_room"}[30m]))) > 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One in ten jobs of {{ $labels.runner_name }} waits over 5 minutes for a node
          description: Check the node autoscaler and the namespace's quota, or enlarge the pool.

      - alert: GitLabRunnerPoolProblem
        expr: max by (runner_name, problem) (gitlab_runner_kubernetes_autoscaler_problem) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The pool of {{ $labels.runner_name }} has a problem: {{ $labels.problem }}"
          description: You may be paying for room that jobs cannot use. The manager's log has the mend.

      - alert: GitLabRunnerPoolShort
        expr: >-
          sum by (runner_name) (gitlab_runner_kubernetes_autoscaler_pause_pods_ready)
          < sum by (runner_name) (gitlab_runner_kubernetes_autoscaler_pause_pods_wanted) / 2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Under half of the pool of {{ $labels.runner_name }} is ready
          description: Jobs start cold. `gitlab-runner pool` shows the pool's state.

      - alert: GitLabRunnerReaperBlind
        expr: sum by (runner_name) (increase(gitlab_runner_kubernetes_reaper_read_errors_total[15m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The reaper of {{ $labels.runner_name }} cannot judge some pods
          description: It keeps those, so zombies may be holding nodes. The manager's log says what it cannot read.

      - alert: GitLabRunnerReaperCapReached
        expr: sum by (runner_name, cap) (increase(gitlab_runner_kubernetes_reaper_hard_cap_reached_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: The reaper of {{ $labels.runner_name }} has met {{ $labels.cap }}
          description: A job was ended for its age, or a sweep found more zombies than it may delete at once.
