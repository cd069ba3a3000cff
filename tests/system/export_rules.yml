# For `promtool test rules`: the instance "bad" has every trouble, and "good" has none.
rule_files: [pmubroker.rules.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="pmubroker",instance="bad"}', values: 0x40}
      - {series: 'up{job="pmubroker",instance="good"}', values: 1x40}
      - {series: 'pmubroker_up{instance="bad"}', values: 0x40}
      - {series: 'pmubroker_up{instance="good"}', values: 1x40}
      - {series: 'pmubroker_start_time_seconds{instance="bad"}', values: 0+60x40}
      - {series: 'pmubroker_start_time_seconds{instance="good"}', values: 5x20 9x19}
      - {series: 'pmubroker_crashes_total{instance="bad"}', values: 0x35 1x4}
      - {series: 'pmubroker_crashes_total{instance="good"}', values: 0x9 1x30}
      - {series: 'pmubroker_standing_leases{instance="bad"}', values: 0x40}
      - {series: 'pmubroker_standing_leases{instance="good"}', values: 1x40}
      - {series: 'pmubroker_standing_state{instance="bad",state="queued"}', values: 1x40}
      - {series: 'pmubroker_standing_state{instance="good",state="active"}', values: 1x40}
      - {series: 'pmubroker_losses_total{instance="bad"}', values: 0x35 1x4}
      - {series: 'pmubroker_losses_total{instance="good"}', values: 3x40}
      - {series: 'pmubroker_refusals_total{instance="bad",reason="busy"}', values: 0+2x40}
      - {series: 'pmubroker_refusals_total{instance="good",reason="invalid"}', values: 0+2x40}
      - {series: 'pmubroker_event_gap_reason{instance="bad",reason="outsider"}', values: _x35 1x5}
      - {series: 'pmubroker_event_gap_reason{instance="good",reason="outsider"}', values: 1x40}
      - {series: 'pmubroker_event_gap_reason{instance="good",reason="no-room",job_id="7"}', values: _x35 1x5}
      - {series: 'pmubroker_event_gap_reason{instance="good",reason="preempted"}', values: _x35 1x5}
      - {series: 'pmubroker_pool_outside_counters{instance="bad",pool="a",cpu="0"}', values: 0x20 1x19}
      - {series: 'pmubroker_pool_outside_counters{instance="bad",pool="b",cpu="0"}', values: 2x40}
      - {series: 'pmubroker_pool_outside_counters{instance="bad",pool="b",cpu="1"}', values: 2x40}
      - {series: 'pmubroker_pool_outside_counters{instance="good",pool="a",cpu="0"}', values: 1x40}
      - {series: 'pmubroker_event_enabled_seconds_total{instance="bad"}', values: 0+60x40}
      - {series: 'pmubroker_event_running_seconds_total{instance="bad"}', values: 0+3x40}
      - {series: 'pmubroker_event_enabled_seconds_total{instance="good"}', values: 0+60x40}
      - {series: 'pmubroker_event_running_seconds_total{instance="good"}', values: 0+30x40}
      - {series: 'pmubroker_events_total{instance="good"}', values: 0+196x40}
      - {series: 'pmubroker_event_variance_total{instance="good"}', values: 0+500x40}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{instance="bad"}', value: 12}]
      - expr: round(100 * event:pmubroker_error:ratio_increase5m)
        eval_time: 40m
        exp_samples: [{labels: '{instance="good"}', value: 10}]
