# For `promtool test rules`. Samples are a minute apart, so a step of 60 is a rate of 1.
rule_files: [workloads.rules.yml]
evaluation_interval: 1m
tests:
  - name: a pod is the sum of its containers, and a second lease adds nothing
    interval: 1m
    input_series:
      - {series: 'pmubroker_up{instance="n1"}', values: 1x20}
      - {series: 'pmubroker_events_total{instance="n1",lease="a",pod="web",container="x",event="instructions"}', values: 0+18000x20}
      - {series: 'pmubroker_events_total{instance="n1",lease="b",pod="web",container="x",event="instructions"}', values: 0+18000x20}
      - {series: 'pmubroker_events_total{instance="n1",lease="a",pod="web",container="y",event="instructions"}', values: 0+6000x20}
      - {series: 'pmubroker_events_total{instance="n1",lease="a",pod="web",container="x",event="cycles"}', values: 0+12000x20}
      - {series: 'pmubroker_events_total{instance="n1",lease="a",pod="web",container="x",event="cache-misses"}', values: 0+120x20}
      - {series: 'pmubroker_events_total{instance="n1",lease="a",pod="idle",event="instructions"}', values: 7x20}
      - {series: 'pmubroker_events_total{instance="n1",lease="a",pod="idle",event="cycles"}', values: 7x20}
      - {series: 'pmubroker_events_total{instance="n1",lease="node",event="cycles"}', values: 0+60x20}
    promql_expr_test:
      - expr: round(pod:pmubroker_instructions_per_cycle:ratio_rate5m, 0.5)
        eval_time: 20m
        exp_samples: [{labels: '{pod="web"}', value: 2}]
      - expr: round(pod:pmubroker_cache_misses_per_kilo_instruction:ratio_rate5m)
        eval_time: 20m
        exp_samples: [{labels: '{pod="web"}', value: 5}]

  - name: a container that lived between two scrapes is counted once
    interval: 1m
    input_series:
      - {series: 'pmubroker_up{instance="n1"}', values: 1x30}
      - {series: 'pmubroker_events_total{instance="n1",pod="brief",event="instructions"}', values: _x10 3000 3000 stale}
    promql_expr_test:
      - expr: round(60 * sum_over_time(pod:pmubroker_events:rate5m[30m]) / 3000, 0.5)
        eval_time: 30m
        exp_samples: [{labels: '{pod="brief",event="instructions"}', value: 1}]
      - expr: round(pod:pmubroker_events:rate5m)
        eval_time: 10m
        exp_samples: [{labels: '{pod="brief",event="instructions"}', value: 10}]

  - name: an old count is no burst when scraping begins, and a stop of the broker is no dip
    interval: 1m
    input_series:
      - {series: 'pmubroker_up{instance="n1"}', values: _x10 1x20}
      - {series: 'pmubroker_events_total{instance="n1",pod="old",event="cycles"}', values: _x10 9000000+60x10 60+60x9}
    promql_expr_test:
      - expr: round(max_over_time(pod:pmubroker_events:rate5m[30m]))
        eval_time: 30m
        exp_samples: [{labels: '{pod="old",event="cycles"}', value: 1}]
      - expr: round(pod:pmubroker_events:rate5m, 0.125)
        eval_time: 23m
        exp_samples: [{labels: '{pod="old",event="cycles"}', value: 1}]

  - name: a job is the sum of its nodes, in user mode too
    interval: 1m
    input_series:
      - {series: 'pmubroker_events_total{instance="n1",job_id="7",user="alice",account="bio",event="instructions:u"}', values: 0+18000x20}
      - {series: 'pmubroker_events_total{instance="n2",job_id="7",user="alice",account="bio",event="instructions:u"}', values: 0+18000x20}
      - {series: 'pmubroker_events_total{instance="n1",job_id="7",user="alice",account="bio",event="cycles:u"}', values: 0+3000x20}
      - {series: 'pmubroker_events_total{instance="n2",job_id="7",user="alice",account="bio",event="cycles:u"}', values: 0+9000x20}
      - {series: 'pmubroker_events_total{instance="n2",job_id="7",user="alice",account="bio",event="cache-misses:u"}', values: 0+360x20}
    promql_expr_test:
      - expr: round(job_id:pmubroker_instructions_per_cycle:ratio_rate5m, 0.5)
        eval_time: 20m
        exp_samples: [{labels: '{job_id="7",user="alice",account="bio",modifier="u"}', value: 3}]
      - expr: round(job_id:pmubroker_cache_misses_per_kilo_instruction:ratio_rate5m)
        eval_time: 20m
        exp_samples: [{labels: '{job_id="7",user="alice",account="bio",modifier="u"}', value: 10}]
