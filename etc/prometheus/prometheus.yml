# A whole Prometheus configuration for `pmuctl export`. To add to an existing one, copy the entries
# under rule_files and scrape_configs.
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - pmubroker.rules.yml

scrape_configs:
  # The alert PmuExporterDown knows the job by this name.
  - job_name: pmubroker
    # The exporter waits up to 20 seconds for a broker that is recovering from a hang.
    scrape_timeout: 30s
    static_configs:
      - targets: ["127.0.0.1:9786"]
