# A whole configuration for a Prometheus that runs in the cluster, and may list and watch the pods
# of the namespace pmubroker. docs/reference/fleet.md works out what it stores.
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
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [pmubroker]}
    # The exporter's own namespace and pod must not become labels, because its series have those.
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: pmu-metrics
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: instance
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
