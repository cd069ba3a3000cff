# Rates, IPC and cache misses by container, pod and Slurm job. The ratios need events that are named
# cycles, instructions and cache-misses. A suffix :u or :k moves from `event` to `modifier`.
#
# rate() leaves out what a series counted before its first scrape. That is everything, for a
# container that lived between two scrapes. So a series that began in the window gives its whole
# count, if its broker was being scraped when the window began.
#
# Two leases may count the same event for one cgroup, so the rules take the larger and not the sum.
groups:
  - name: pmubroker.pods
    rules:
      - record: container:pmubroker_events:rate5m
        expr: |
          label_replace(label_replace(
            max without (lease) (
              sum by (lease, event, instance, namespace, pod, container) (
                (
                  last_over_time(pmubroker_events_total{pod!=""}[5m])
                    unless last_over_time(pmubroker_events_total{pod!=""}[5m] offset 5m)
                    and on (job, instance) pmubroker_up offset 5m == 1
                ) / 300
                  or rate(pmubroker_events_total{pod!=""}[5m])
              )
            ),
          "modifier", "$1", "event", ".*:([uk])"), "event", "$1", "event", "(.*):[uk]")

      - record: pod:pmubroker_events:rate5m
        expr: sum by (event, modifier, namespace, pod) (container:pmubroker_events:rate5m)

      - record: pod:pmubroker_instructions_per_cycle:ratio_rate5m
        expr: |
          pod:pmubroker_events:rate5m{event="instructions"}
            / ignoring (event)
          (pod:pmubroker_events:rate5m{event="cycles"} > 0)

      - record: pod:pmubroker_cache_misses_per_kilo_instruction:ratio_rate5m
        expr: |
          1000 * pod:pmubroker_events:rate5m{event="cache-misses"}
            / ignoring (event)
          (pod:pmubroker_events:rate5m{event="instructions"} > 0)

  # `job` is Prometheus's own label, so these rules say job_id. They sum over a job's nodes.
  - name: pmubroker.jobs
    rules:
      - record: job_id:pmubroker_events:rate5m
        expr: |
          label_replace(label_replace(
            max without (lease) (
              sum by (lease, event, job_id, user, account) (
                (
                  last_over_time(pmubroker_events_total{job_id!=""}[5m])
                    unless last_over_time(pmubroker_events_total{job_id!=""}[5m] offset 5m)
                    and on (job, instance) pmubroker_up offset 5m == 1
                ) / 300
                  or rate(pmubroker_events_total{job_id!=""}[5m])
              )
            ),
          "modifier", "$1", "event", ".*:([uk])"), "event", "$1", "event", "(.*):[uk]")

      - record: job_id:pmubroker_instructions_per_cycle:ratio_rate5m
        expr: |
          job_id:pmubroker_events:rate5m{event="instructions"}
            / ignoring (event)
          (job_id:pmubroker_events:rate5m{event="cycles"} > 0)

      - record: job_id:pmubroker_cache_misses_per_kilo_instruction:ratio_rate5m
        expr: |
          1000 * job_id:pmubroker_events:rate5m{event="cache-misses"}
            / ignoring (event)
          (job_id:pmubroker_events:rate5m{event="instructions"} > 0)
