# A whole configuration for a Prometheus that scrapes the nodes of a Slurm cluster.
# docs/reference/fleet.md works out what it stores.
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - pmubroker.rules.yml
  - workloads.rules.yml

scrape_configs:
  # The alert PmuExporterDown knows the job by this name.
  - job_name: pmubroker
    scrape_timeout: 30s
    # Each file lists exporters, as in: [{"targets": ["node1:9786", "node2:9786"]}]
    file_sd_configs:
      - files: [nodes/*.json]
    # What is kept of each row is its count, and its status and reasons if it is not exact.
    metric_relabel_configs:
      - action: drop
        source_labels: [__name__]
        regex: pmubroker_event_(observed_total|.*_seconds_total|gaps_total|variance_total|error)
      - action: drop
        source_labels: [__name__, status]
        regex: pmubroker_(event|metric)_status;exact
      # CPU 0 stands for all CPUs in the pools' figures.
      - action: drop
        source_labels: [__name__, cpu]
        regex: pmubroker_pool_.*;[1-9].*
      # These labels are long, and cgroup_id tells the series apart without them.
      - action: labeldrop
        regex: cgroup|id
