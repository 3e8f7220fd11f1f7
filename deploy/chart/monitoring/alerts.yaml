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

      - alert: GitLabRunnerFailureCause
        expr: >-
          sum by (runner_name, cause)
          (increase(gitlab_runner_job_causes_total{cause=~"out_of_memory|node_lost|evicted|preempted|pod_deleted|no_room|image_pull"}[6h]))
          > on (runner_name) group_left ()
          clamp_min(0.02 * sum by (runner_name) (increase(gitlab_runner_job_causes_total[6h])), 4.5)
        labels: {severity: warning}
        annotations:
          summary: Over 2% of the jobs of {{ $labels.runner_name }} end as {{ $labels.cause }}
          description: "`gitlab-runner report --csv` on the manager's log shows which jobs those are."

      - alert: GitLabRunnerMemoryUnused
        # Under 100 GiB-hours a day there is little to save.
        expr: >-
          sum by (runner_name) (increase(gitlab_runner_job_memory_requested_byte_seconds_total[1d]))
          > clamp_min(4 * sum by (runner_name) (increase(gitlab_runner_job_memory_peak_byte_seconds_total[1d])), 100 * 2^30 * 3600)
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The jobs of {{ $labels.runner_name }} use under a quarter of the memory that they request
          description: "`gitlab-runner report` on the manager's log advises a request for each job."

      - alert: GitLabRunnerCPUUnused
        expr: >-
          sum by (runner_name) (increase(gitlab_runner_job_cpu_requested_core_seconds_total[1d]))
          > clamp_min(4 * sum by (runner_name) (increase(gitlab_runner_job_cpu_used_core_seconds_total[1d])), 25 * 3600)
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The jobs of {{ $labels.runner_name }} use under a quarter of the CPU that they request
          description: "`gitlab-runner report` on the manager's log advises a request for each job."

      - alert: GitLabRunnerCacheErrors
        expr: >-
          sum by (runner_name, operation) (increase(gitlab_runner_job_cache_results_total{result="error"}[30m]))
          > clamp_min(0.1 * sum by (runner_name, operation) (increase(gitlab_runner_job_cache_results_total[30m])), 2.5)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of the jobs of {{ $labels.runner_name }} that {{ $labels.operation }} a cache cannot do so
          description: They go on without it, and so take longer. Each job's log has the error.

      - alert: GitLabRunnerCacheMisses
        expr: >-
          sum by (runner_name) (increase(gitlab_runner_job_cache_results_total{result="miss"}[6h]))
          > clamp_min(9 * sum by (runner_name) (increase(gitlab_runner_job_cache_results_total{result="hit"}[6h])), 50)
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Nine in ten jobs of {{ $labels.runner_name }} that look for a cache find none
          description: Check that the runner has a cache store, how long that keeps objects, and the jobs' keys.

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
          description: You may be paying for room that jobs cannot use. The manager's log says how to fix it.

      - alert: GitLabRunnerPoolShort
        expr: >-
          sum by (runner_name) (gitlab_runner_kubernetes_autoscaler_pause_pods_ready)
          < sum by (runner_name) (gitlab_runner_kubernetes_autoscaler_pause_pods_wanted) / 2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Under half of the pool of {{ $labels.runner_name }} is ready
          description: Jobs start cold. `gitlab-runner pool` shows the pool's state.

      - alert: GitLabRunnerPoolTooSmall
        expr: >-
          sum by (runner_name) (increase(gitlab_runner_job_starts_total{room="waited"}[1h]))
          > clamp_min(0.5 * sum by (runner_name) (increase(gitlab_runner_job_starts_total[1h])), 9.5)
          and sum by (runner_name) (min_over_time(gitlab_runner_kubernetes_autoscaler_pause_pods_wanted[1h])) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Over half of the jobs of {{ $labels.runner_name }} wait for room, although it has a pool
          description: "`gitlab-runner pool --replay` finds the size that these jobs need."

      - alert: GitLabRunnerPoolIdle
        # The left side is core-hours, with 4 GiB counted as a core. Three days outlast a weekend.
        expr: >-
          sum_over_time(sum by (runner_name)
          (gitlab_runner_kubernetes_autoscaler_idle_cpu_cores + gitlab_runner_kubernetes_autoscaler_idle_memory_bytes / 2^32)[3d:5m]) / 12
          > clamp_min(10 * sum by (runner_name) (increase(gitlab_runner_job_starts_total{room="pause_pod"}[3d])), 100)
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The pool of {{ $labels.runner_name }} holds over 10 core-hours idle for each start that it makes warm
          description: "`gitlab-runner pool --replay` compares it with smaller pools, and with schedules."

      - alert: GitLabRunnerPrepullFailing
        expr: sum by (runner_name, image) (gitlab_runner_kubernetes_autoscaler_prepull_nodes{state="failed"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The pool of {{ $labels.runner_name }} cannot pull {{ $labels.image }} ahead of jobs
          description: Jobs pull it themselves, or fail to. `gitlab-runner doctor` gives the cause.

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
