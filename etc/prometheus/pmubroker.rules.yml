# Recording and alerting rules for `pmuctl export`.
groups:
  - name: pmubroker.records
    rules:
      # Summed over CPUs, and over the lives of a cgroup that was made again. Pods and jobs have
      # the rules in workloads.rules.yml instead.
      - record: event:pmubroker_events:rate5m
        expr: sum without (cpu, cgroup_id) (rate(pmubroker_events_total{pod="", job_id=""}[5m]))

      - record: lease:pmubroker_instructions_per_cycle:ratio_rate5m
        expr: |
          event:pmubroker_events:rate5m{event="instructions"}
            / ignoring (event)
          (event:pmubroker_events:rate5m{event="cycles"} > 0)

      # The part of the time that was counted. An idle cgroup has none.
      - record: event:pmubroker_coverage:ratio_rate5m
        expr: |
          sum without (cpu, cgroup_id) (rate(pmubroker_event_running_seconds_total[5m]))
            /
          (sum without (cpu, cgroup_id) (rate(pmubroker_event_enabled_seconds_total[5m])) > 0)

      # Half the width of the 95% interval, as a fraction of the window's count.
      - record: event:pmubroker_error:ratio_increase5m
        expr: |
          1.96 * sqrt(sum without (cpu, cgroup_id) (increase(pmubroker_event_variance_total[5m])))
            /
          (sum without (cpu, cgroup_id) (increase(pmubroker_events_total[5m])) > 0)

  - name: pmubroker.alerts
    rules:
      - alert: PmuExporterDown
        expr: up{job="pmubroker"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "pmuctl export does not answer on {{ $labels.instance }}."

      - alert: PmuBrokerDown
        expr: pmubroker_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "pmubrokerd does not answer on {{ $labels.instance }}; see its log."

      - alert: PmuBrokerRestarting
        expr: changes(pmubroker_start_time_seconds[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "pmubrokerd keeps stopping and starting on {{ $labels.instance }}, which ends its leases."

      - alert: PmuBrokerCrashed
        expr: increase(pmubroker_crashes_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "pmubrokerd recovered from a crash or a hang on {{ $labels.instance }}; see its log."

      - alert: PmuNothingExported
        expr: pmubroker_standing_leases == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The exporter on {{ $labels.instance }} has no standing lease to read; check read_standing, and reload."

      - alert: PmuStandingLeaseNotCounting
        expr: sum without (state) (pmubroker_standing_state{state!="active"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The standing lease {{ $labels.lease }} lacks counters on {{ $labels.instance }}; see pmuctl status."

      - alert: PmuCoverageLow
        expr: min without (event, unit, cgroup) (event:pmubroker_coverage:ratio_rate5m) < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The standing lease {{ $labels.lease }} counts under 10% of the time on {{ $labels.instance }}; give it a min_share."

      - alert: PmuCountersLost
        expr: increase(pmubroker_losses_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A lease lost counters on {{ $labels.instance }}; see the broker's log and pmuctl doctor."

      # A row keeps its reasons, so only a new reason counts. The gaps that are left out are
      # those that a pin or a job's hold causes on purpose.
      - alert: PmuCountsHaveGaps
        expr: |
          count by (job, instance, lease, reason) (
            pmubroker_event_gap_reason{reason!~"preempted|task-pin"}
              unless pmubroker_event_gap_reason{reason="no-room", job_id!=""}
              unless last_over_time(pmubroker_event_gap_reason[5m] offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} counts of the lease {{ $labels.lease }} on {{ $labels.instance }} have a new gap ({{ $labels.reason }}), and are too low."

      # The NMI watchdog is an outsider too. It has one counter, and has it all the time.
      - alert: PmuOutsiderHoldsCounters
        expr: |
          max without (cpu) (
            pmubroker_pool_outside_counters > 1
              or pmubroker_pool_outside_counters > min_over_time(pmubroker_pool_outside_counters[1h])
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Something outside the broker holds counters of {{ $labels.pool }} on {{ $labels.instance }}; pmuctl doctor names it."

      - alert: PmuRequestsRefused
        expr: increase(pmubroker_refusals_total{reason=~"busy|quota|resources"}[15m]) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Leases keep being refused ({{ $labels.reason }}) on {{ $labels.instance }}; see pmuctl status."
