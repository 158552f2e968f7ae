# Written by `plantwatch dashboards`, which replaces this file.
apiVersion: 1
groups:
- orgId: 1
  name: plantwatch
  folder: plantwatch
  interval: 10s
  rules:
  - uid: plantwatch-critical
    title: Equipment abnormal, critical
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: {{ $labels.summary }}{{ with $labels.signals }}; signals: {{ . }}{{ end }}'
      description: http://localhost:9469/?event={{ $labels.event }}
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="critical"})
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
  - uid: plantwatch-warning
    title: Equipment abnormal, warning
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: {{ $labels.summary }}{{ with $labels.signals }}; signals: {{ . }}{{ end }}'
      description: http://localhost:9469/?event={{ $labels.event }}
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="warning"})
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
  - uid: plantwatch-info
    title: Equipment abnormal, info
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: {{ $labels.summary }}{{ with $labels.signals }}; signals: {{ . }}{{ end }}'
      description: http://localhost:9469/?event={{ $labels.event }}
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="info"})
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
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: its inputs have left the training data behind; check the sensors'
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
  - uid: plantwatch-RetrainingDue
    title: Retraining due
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: retraining is due; the status page says why'
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="RetrainingDue", alertstate="firing"})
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
        expr: absent(plantwatch:rules{version="v943deab3ad66"})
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
