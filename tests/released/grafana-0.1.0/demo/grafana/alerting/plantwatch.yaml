# Written by `plantwatch dashboards`, which replaces this file.
apiVersion: 1
groups:
- orgId: 1
  name: plantwatch
  folder: plantwatch
  interval: 10s
  rules:
  - uid: plantwatch-e6cd054a0c6d
    title: 'transient: label is not steady or load_change for 10s (e6cd05)'
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: label is not steady or load_change for 10s'
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="e6cd054a0c6d"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
  - uid: plantwatch-0a67f63b4cc8
    title: 'forecast: pressure_time_to_limit below 30 (0a67f6)'
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: pressure_time_to_limit below 30'
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="0a67f63b4cc8"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
  - uid: plantwatch-e8f037aa0cc2
    title: 'regime: deviation above 3 for 30s (e8f037)'
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: deviation above 3 for 30s'
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="e8f037aa0cc2"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
  - uid: plantwatch-a154e7932e23
    title: 'performance: days_to_cleaning below 14 (a154e7)'
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: Plan a cleaning'
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="a154e7932e23"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
  - uid: plantwatch-e167d32de61c
    title: 'fly_ash: carbon above 3 for 30min (e167d3)'
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: carbon above 3 for 30min'
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="e167d32de61c"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
  - uid: plantwatch-95a0426e5d61
    title: 'water: discharge is over_limit (95a042)'
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: discharge is over_limit'
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="95a0426e5d61"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
  - uid: plantwatch-MonitorBlind
    title: Monitor blind
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }} gives no result; the status page says why'
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="MonitorBlind", alertstate="firing"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
  - uid: plantwatch-ManyMonitorsBlind
    title: Many monitors blind
    annotations:
      summary: 5 or more monitors give no result{{ with $labels.link }}, though source {{ . }} is connected{{ end }}; the status page says why
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="ManyMonitorsBlind", alertstate="firing"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
  - uid: plantwatch-LinkDown
    title: Link down
    annotations:
      summary: The {{ $labels.kind }} {{ $labels.link }} is down; the status page says why
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="LinkDown", alertstate="firing"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
  - uid: plantwatch-PlantwatchDown
    title: plantwatch down
    annotations:
      summary: plantwatch does not answer{{ with $labels.instance }} at {{ . }}{{ end }}; its monitors are blind
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="PlantwatchDown", alertstate="firing"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
  - uid: plantwatch-InputsDrifted
    title: Inputs drifted
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: its inputs have left the training data behind; if the sensors are sound, retrain on recent history'
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="InputsDrifted", alertstate="firing"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: info
  - uid: plantwatch-ReloadRefused
    title: Reload refused
    annotations:
      summary: plantwatch at {{ $labels.instance }} runs its old config, as the new one was refused
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="ReloadRefused", alertstate="firing"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
  - uid: plantwatch-StateNotSaved
    title: State not saved
    annotations:
      summary: plantwatch at {{ $labels.instance }} cannot write its state; check the disk
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="StateNotSaved", alertstate="firing"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
  - uid: plantwatch-TicksSkipped
    title: Ticks skipped
    annotations:
      summary: plantwatch at {{ $labels.instance }} keeps skipping ticks; give it more CPU, or shard it
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="TicksSkipped", alertstate="firing"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
  - uid: plantwatch-DataDropped
    title: Data dropped
    annotations:
      summary: plantwatch at {{ $labels.instance }} has dropped samples or results; see its log
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="DataDropped", alertstate="firing"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
  - uid: plantwatch-RulesNotRunning
    title: Rules not running
    annotations:
      summary: Prometheus does not answer, or has not loaded the plantwatch.rules.yml that goes with these rules
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: absent(plantwatch:rules{version="vfd5cdd60fd30"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 2m
    noDataState: OK
    execErrState: Alerting
    labels:
      severity: critical
deleteRules: []
