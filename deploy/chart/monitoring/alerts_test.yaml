# For `promtool test rules`. Each alert fires for the runner "sick" and for no other.
rule_files: [alerts.yaml]
tests:
  - name: nothing is scraped
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="GitLabRunnerAbsent"}', value: 1}]

  - name: a sick runner beside a sound one
    interval: 1m
    input_series:
      - {series: 'gitlab_runner_ready{runner_name="sick"}', values: 0x90}
      - {series: 'gitlab_runner_ready{runner_name="sound", system_id="a"}', values: 1x90}
      - {series: 'gitlab_runner_ready{runner_name="sound", system_id="b"}', values: 0x90}

      - {series: 'gitlab_runner_api_request_retries_total{instance="sick", path="/api/v4/jobs/request"}', values: 0+6x90}
      - {series: 'gitlab_runner_api_request_statuses_total{instance="sick", endpoint="request_job", status="502"}', values: 0+6x90}
      - {series: 'gitlab_runner_api_request_retries_total{instance="sound", path="/api/v4/jobs/request"}', values: 0+1x90}
      - {series: 'gitlab_runner_api_request_statuses_total{instance="sound", endpoint="request_job", status="204"}', values: 0+1x90}
      - {series: 'gitlab_runner_api_request_retries_total{instance="busy", path="/api/v4/jobs/request"}', values: 7x90}

      - {series: 'gitlab_runner_jobs_total{runner_name="sick"}', values: 0+10x90}
      - {series: 'gitlab_runner_failed_jobs_total{runner_name="sick", failure_reason="runner_system_failure"}', values: 0+1x90}
      - {series: 'gitlab_runner_jobs_total{runner_name="sound"}', values: 0+100x90}
      - {series: 'gitlab_runner_failed_jobs_total{runner_name="sound", failure_reason="runner_system_failure"}', values: 0+1x90}
      - {series: 'gitlab_runner_failed_jobs_total{runner_name="sound", failure_reason="script_failure"}', values: 0+50x90}
      - {series: 'gitlab_runner_jobs_total{runner_name="quiet"}', values: 0x80 1x9}
      - {series: 'gitlab_runner_failed_jobs_total{runner_name="quiet", failure_reason="runner_system_failure"}', values: 0x80 1x9}

      - {series: 'gitlab_runner_concurrent{instance="sick"}', values: 4x90}
      - {series: 'gitlab_runner_jobs{instance="sick", stage="get_sources"}', values: 1x90}
      - {series: 'gitlab_runner_jobs{instance="sick", stage="step_script"}', values: 3x90}
      - {series: 'gitlab_runner_concurrent{instance="sound"}', values: 4x90}
      - {series: 'gitlab_runner_jobs{instance="sound"}', values: 3x70 4x19}

      - {series: 'gitlab_runner_configuration_loading_error_total{instance="sick"}', values: 0x70 1x19}
      - {series: 'gitlab_runner_configuration_loaded_total{instance="sick"}', values: 1x90}
      - {series: 'gitlab_runner_configuration_loading_error_total{instance="sound"}', values: 0x70 1x19}
      - {series: 'gitlab_runner_configuration_loaded_total{instance="sound"}', values: 1x75 2x14}
      - {series: 'gitlab_runner_configuration_faults{runner_name="sick", part="cache"}', values: 1x90}
      - {series: 'gitlab_runner_configuration_faults{runner_name="sound", part="cache"}', values: 1x70 0x19}

      - {series: 'gitlab_runner_kubernetes_pod_startup_seconds_bucket{runner_name="sick", phase="waiting_for_room", le="300"}', values: 0+1x90}
      - {series: 'gitlab_runner_kubernetes_pod_startup_seconds_bucket{runner_name="sick", phase="waiting_for_room", le="900"}', values: 0+2x90}
      - {series: 'gitlab_runner_kubernetes_pod_startup_seconds_bucket{runner_name="sick", phase="waiting_for_room", le="+Inf"}', values: 0+2x90}
      - {series: 'gitlab_runner_kubernetes_pod_startup_seconds_bucket{runner_name="sound", phase="waiting_for_room", le="300"}', values: 0+19x90}
      - {series: 'gitlab_runner_kubernetes_pod_startup_seconds_bucket{runner_name="sound", phase="waiting_for_room", le="900"}', values: 0+20x90}
      - {series: 'gitlab_runner_kubernetes_pod_startup_seconds_bucket{runner_name="sound", phase="waiting_for_room", le="+Inf"}', values: 0+20x90}

      - {series: 'gitlab_runner_kubernetes_autoscaler_problem{runner_name="sick", problem="misplaced"}', values: 1x90}
      - {series: 'gitlab_runner_kubernetes_autoscaler_problem{runner_name="sound", problem="unschedulable"}', values: 0x85 1x4}
      - {series: 'gitlab_runner_kubernetes_autoscaler_pause_pods_wanted{runner_name="sick"}', values: 4x90}
      - {series: 'gitlab_runner_kubernetes_autoscaler_pause_pods_ready{runner_name="sick"}', values: 1x90}
      - {series: 'gitlab_runner_kubernetes_autoscaler_pause_pods_wanted{runner_name="sound"}', values: 0x90}
      - {series: 'gitlab_runner_kubernetes_autoscaler_pause_pods_ready{runner_name="sound"}', values: 0x90}

      - {series: 'gitlab_runner_kubernetes_reaper_read_errors_total{runner_name="sick"}', values: 0+1x90}
      - {series: 'gitlab_runner_kubernetes_reaper_read_errors_total{runner_name="sound"}', values: 0x80 1x9}
      - {series: 'gitlab_runner_kubernetes_reaper_hard_cap_reached_total{runner_name="sick", cap="busy_max_age"}', values: 0x80 1x9}
      - {series: 'gitlab_runner_kubernetes_reaper_hard_cap_reached_total{runner_name="sound", cap="busy_max_age"}', values: 0 1x89}
    promql_expr_test:
      - expr: count by (alertname, runner_name, instance) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="GitLabRunnerNotReady", runner_name="sick"}', value: 1}
          - {labels: '{alertname="GitLabRunnerCannotAskForJobs", instance="sick"}', value: 1}
          - {labels: '{alertname="GitLabRunnerSystemFailures", runner_name="sick"}', value: 1}
          - {labels: '{alertname="GitLabRunnerFull", instance="sick"}', value: 1}
          - {labels: '{alertname="GitLabRunnerConfigRefused", instance="sick"}', value: 1}
          - {labels: '{alertname="GitLabRunnerConfigFault", runner_name="sick"}', value: 1}
          - {labels: '{alertname="GitLabRunnerSlowStarts", runner_name="sick"}', value: 1}
          - {labels: '{alertname="GitLabRunnerPoolProblem", runner_name="sick"}', value: 1}
          - {labels: '{alertname="GitLabRunnerPoolShort", runner_name="sick"}', value: 1}
          - {labels: '{alertname="GitLabRunnerReaperBlind", runner_name="sick"}', value: 1}
          - {labels: '{alertname="GitLabRunnerReaperCapReached", runner_name="sick"}', value: 1}

  - name: a day of wasteful jobs beside thrifty ones, and too few to judge
    interval: 5m
    input_series:
      - {series: 'gitlab_runner_job_causes_total{runner_name="sick", cause="passed"}', values: 0+20x300}
      - {series: 'gitlab_runner_job_causes_total{runner_name="sick", cause="node_lost"}', values: 0+1x300}
      - {series: 'gitlab_runner_job_causes_total{runner_name="sound", cause="passed"}', values: 0+50x300}
      - {series: 'gitlab_runner_job_causes_total{runner_name="sound", cause="script"}', values: 0+50x300}
      - {series: 'gitlab_runner_job_causes_total{runner_name="sound", cause="node_lost"}', values: 0+1x300}
      - {series: 'gitlab_runner_job_causes_total{runner_name="quiet", cause="evicted"}', values: 0x290 2x9}

      - {series: 'gitlab_runner_job_memory_requested_byte_seconds_total{runner_name="sick"}', values: 0+5e12x300}
      - {series: 'gitlab_runner_job_memory_peak_byte_seconds_total{runner_name="sick"}', values: 0+1e12x300}
      - {series: 'gitlab_runner_job_memory_requested_byte_seconds_total{runner_name="sound"}', values: 0+5e12x300}
      - {series: 'gitlab_runner_job_memory_peak_byte_seconds_total{runner_name="sound"}', values: 0+2e12x300}
      - {series: 'gitlab_runner_job_memory_requested_byte_seconds_total{runner_name="quiet"}', values: 0+0.1e12x300}
      - {series: 'gitlab_runner_job_memory_peak_byte_seconds_total{runner_name="quiet"}', values: 0+0.01e12x300}
      - {series: 'gitlab_runner_job_cpu_requested_core_seconds_total{runner_name="sick"}', values: 0+5e3x300}
      - {series: 'gitlab_runner_job_cpu_used_core_seconds_total{runner_name="sick"}', values: 0+1e3x300}
      - {series: 'gitlab_runner_job_cpu_requested_core_seconds_total{runner_name="sound"}', values: 0+5e3x300}
      - {series: 'gitlab_runner_job_cpu_used_core_seconds_total{runner_name="sound"}', values: 0+2e3x300}
      - {series: 'gitlab_runner_job_cpu_requested_core_seconds_total{runner_name="quiet"}', values: 0+0.1e3x300}
      - {series: 'gitlab_runner_job_cpu_used_core_seconds_total{runner_name="quiet"}', values: 0+0.01e3x300}

      - {series: 'gitlab_runner_job_cache_results_total{runner_name="sick", operation="restore", result="hit"}', values: 0+1x300}
      - {series: 'gitlab_runner_job_cache_results_total{runner_name="sick", operation="restore", result="miss"}', values: 0+10x300}
      - {series: 'gitlab_runner_job_cache_results_total{runner_name="sick", operation="restore", result="error"}', values: 0+2x300}
      - {series: 'gitlab_runner_job_cache_results_total{runner_name="sound", operation="restore", result="hit"}', values: 0+10x300}
      - {series: 'gitlab_runner_job_cache_results_total{runner_name="sound", operation="restore", result="miss"}', values: 0+10x300}
      - {series: 'gitlab_runner_job_cache_results_total{runner_name="sound", operation="restore", result="error"}', values: 0+1x300}
      - {series: 'gitlab_runner_job_cache_results_total{runner_name="quiet", operation="save", result="error"}', values: 0x296 1x3}

      - {series: 'gitlab_runner_job_starts_total{runner_name="sick", room="waited"}', values: 0+2x300}
      - {series: 'gitlab_runner_job_starts_total{runner_name="sick", room="pause_pod"}', values: 0x100 5x199}
      - {series: 'gitlab_runner_job_starts_total{runner_name="sound", room="waited"}', values: 0+2x300}
      - {series: 'gitlab_runner_job_starts_total{runner_name="sound", room="pause_pod"}', values: 0+8x300}
      - {series: 'gitlab_runner_job_starts_total{runner_name="no-pool", room="waited"}', values: 0+2x300}
      - {series: 'gitlab_runner_job_starts_total{runner_name="quiet", room="pause_pod"}', values: 0x300}
      - {series: 'gitlab_runner_kubernetes_autoscaler_pause_pods_wanted{runner_name="sick"}', values: 2x300}
      - {series: 'gitlab_runner_kubernetes_autoscaler_idle_cpu_cores{runner_name="sick"}', values: 3x300}
      - {series: 'gitlab_runner_kubernetes_autoscaler_idle_memory_bytes{runner_name="sick"}', values: 12e9x300}
      - {series: 'gitlab_runner_kubernetes_autoscaler_pause_pods_wanted{runner_name="sound"}', values: 2x300}
      - {series: 'gitlab_runner_kubernetes_autoscaler_idle_cpu_cores{runner_name="sound"}', values: 3x300}
      - {series: 'gitlab_runner_kubernetes_autoscaler_idle_memory_bytes{runner_name="sound"}', values: 12e9x300}
      - {series: 'gitlab_runner_kubernetes_autoscaler_idle_cpu_cores{runner_name="quiet"}', values: 1x300}
      - {series: 'gitlab_runner_kubernetes_autoscaler_idle_memory_bytes{runner_name="quiet"}', values: 4e9x300}

      - {series: 'gitlab_runner_kubernetes_autoscaler_prepull_nodes{runner_name="sick", image="app", state="failed"}', values: 1x300}
      - {series: 'gitlab_runner_kubernetes_autoscaler_prepull_nodes{runner_name="sound", image="app", state="failed"}', values: 0x297 1x2}
      - {series: 'gitlab_runner_kubernetes_autoscaler_prepull_nodes{runner_name="sound", image="app", state="pulled"}', values: 3x300}
    promql_expr_test:
      - expr: count by (alertname, runner_name) (ALERTS{alertstate="firing", alertname!="GitLabRunnerAbsent"})
        eval_time: 25h
        exp_samples:
          - {labels: '{alertname="GitLabRunnerFailureCause", runner_name="sick"}', value: 1}
          - {labels: '{alertname="GitLabRunnerMemoryUnused", runner_name="sick"}', value: 1}
          - {labels: '{alertname="GitLabRunnerCPUUnused", runner_name="sick"}', value: 1}
          - {labels: '{alertname="GitLabRunnerCacheErrors", runner_name="sick"}', value: 1}
          - {labels: '{alertname="GitLabRunnerCacheMisses", runner_name="sick"}', value: 1}
          - {labels: '{alertname="GitLabRunnerPoolTooSmall", runner_name="sick"}', value: 1}
          - {labels: '{alertname="GitLabRunnerPoolIdle", runner_name="sick"}', value: 1}
          - {labels: '{alertname="GitLabRunnerPrepullFailing", runner_name="sick"}', value: 1}
