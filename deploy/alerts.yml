# Prometheus alert rules for `turnkeeper serve --metrics-listen`, scraped as the job `turnkeeper`.
groups:
  - name: turnkeeper-servers
    rules:
      - alert: TurnkeeperDown
        expr: up{job="turnkeeper"} == 0 or absent(up{job="turnkeeper"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The server {{ $labels.instance }} does not answer.
          description: Gates refuse while no server answers. Read its log, and run `turnkeeper doctor`.
      - alert: TurnkeeperWriterDown
        expr: max by (namespace) (turnkeeper_writer_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No writer answers for {{ $labels.namespace }}.
          description: Usually Postgres is away. The server's log says why.
      - alert: TurnkeeperInternalFaults
        expr: increase(turnkeeper_refusals_total{reason="internal"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The server {{ $labels.instance }} has met a fault of its own.
          description: Its log has a traceback to report. Run `turnkeeper verify`.
      - alert: TurnkeeperRefusesForLoad
        expr: rate(turnkeeper_refusals_total{reason=~"overloaded|full"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls are refused as {{ $labels.reason }}.
          description: "`turnkeeper ps` shows whose queue is long. Add workers, or split the namespace."
      - alert: TurnkeeperSlowCommits
        expr: histogram_quantile(0.99, sum by (namespace, le) (rate(turnkeeper_commit_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Commits in {{ $labels.namespace }} take up to {{ $value | humanizeDuration }}.
          description: Every call waits for one. Look at the disk of Postgres, and at its synchronous standby.
      - alert: TurnkeeperTracesLag
        expr: turnkeeper_follower_lag_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The traces of {{ $labels.namespace }} are {{ $value | humanizeDuration }} behind.
          description: None is lost. `turnkeeper doctor` says what the collector answers.

  - name: turnkeeper-work
    rules:
      - alert: TurnkeeperUnknownEffects
        expr: turnkeeper_effects_unknown > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} effects in {{ $labels.namespace }} may or may not have happened."
          description: "`turnkeeper ps` lists them. Look at each resource, then run `turnkeeper resolve`."
      - alert: TurnkeeperParkedMessages
        expr: turnkeeper_dispatches_parked > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} messages in {{ $labels.namespace }} are parked."
          description: Agents may be in a loop. Read `turnkeeper why ID`, then release or cancel.
      - alert: TurnkeeperSilentRuns
        expr: turnkeeper_runs_silent > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} runs in {{ $labels.namespace }} are alive but show no progress."
          description: "`turnkeeper ps` shows which. Cancel any that is stuck."
      - alert: TurnkeeperWorkWaitsLong
        expr: turnkeeper_oldest_pending_seconds > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Work in {{ $labels.namespace }} has been pending for {{ $value | humanizeDuration }}.
          description: "`turnkeeper ps` says what it waits for."
      - alert: TurnkeeperCollisions
        expr: increase(turnkeeper_refusals_total{reason=~"target_held|deadlock"}[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: Runs keep being refused as {{ $labels.reason }}.
          description: The same work may be handed out twice. See `turnkeeper log --kind refused -n 20`.
      - alert: TurnkeeperStaleTokens
        expr: increase(turnkeeper_refusals_total{reason="stale_token"}[15m]) > 20
        labels: {severity: warning}
        annotations:
          summary: Runs that were stopped or lost keep trying to act.
          description: A process may have outlived its run. See `turnkeeper log --kind refused -n 20`.
