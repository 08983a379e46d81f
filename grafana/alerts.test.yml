# promtool test rules grafana/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a failover is quiet, and standbys alone or no scheduler at all are not
    interval: 1m
    input_series:
      - { series: 'brake1_scheduler_writer{instance="a"}', values: 1x4 stale }
      - { series: 'brake1_scheduler_writer{instance="b"}', values: 0x5 1x9 0x9 stale }
    alert_rule_test:
      - { eval_time: 6m, alertname: Brake1NoWriter, exp_alerts: [] }
      - { eval_time: 15m, alertname: Brake1NoWriter, exp_alerts: [] }
      - eval_time: 20m
        alertname: Brake1NoWriter
        exp_alerts: &no_writer
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No scheduler holds the lease, so no review moves.
              action: >-
                Check that a scheduler runs and that Prometheus can reach it. Then run `brake1 doctor` beside it, since
                the lease is in Redis.
      - { eval_time: 40m, alertname: Brake1NoWriter, exp_alerts: *no_writer }

  - name: a reconnection is quiet, and a lasting failure is not
    interval: 1m
    input_series:
      - { series: 'brake1_scheduler_ready{instance="a"}', values: 1 0 0 1 1 0x9 }
    alert_rule_test:
      - { eval_time: 2m, alertname: Brake1SchedulerNotReady, exp_alerts: [] }
      - { eval_time: 4m, alertname: Brake1SchedulerNotReady, exp_alerts: [] }
      - eval_time: 8m
        alertname: Brake1SchedulerNotReady
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: Scheduler a cannot use Redis or RabbitMQ.
              action: >-
                Run `brake1 doctor` beside it and bring back the service that it names. Workers keep their verdicts
                meanwhile, so do not restart them.

  - name: a worker that stays on the bench
    interval: 1m
    input_series:
      - { series: 'brake1_workers_benched', values: 1x4 0x4 1x15 }
    alert_rule_test:
      - { eval_time: 12m, alertname: Brake1WorkerBenched, exp_alerts: [] }
      - eval_time: 22m
        alertname: Brake1WorkerBenched
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A worker cannot use a pool or fetch a repository.
              action: >-
                `brake1 pools --server URL` names the host, what it lacks and why. Mend that, then send the worker
                SIGHUP or wait for its next try.

  - name: one worker is enough
    interval: 1m
    input_series:
      - { series: 'brake1_workers', values: 1x9 0x9 }
    alert_rule_test:
      - { eval_time: 9m, alertname: Brake1NoWorkers, exp_alerts: [] }
      - { eval_time: 12m, alertname: Brake1NoWorkers, exp_alerts: [] }
      - eval_time: 16m
        alertname: Brake1NoWorkers
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The scheduler hears from no worker, so no job starts.
              action: >-
                Start a worker, or read the log of one that exits. It needs RabbitMQ, the scheduler's queue prefix, and
                each pool's program and key.

  - name: only brake1's own processes count
    interval: 1m
    input_series:
      - { series: 'up{job="brake1-worker", instance="a"}', values: 0x15 }
      - { series: 'up{job="brake1-worker", instance="b"}', values: 1x15 }
      - { series: 'up{job="other", instance="c"}', values: 0x15 }
    alert_rule_test:
      - { eval_time: 5m, alertname: Brake1ProcessDown, exp_alerts: [] }
      - eval_time: 11m
        alertname: Brake1ProcessDown
        exp_alerts:
          - exp_labels: { severity: warning, job: brake1-worker, instance: a }
            exp_annotations:
              summary: brake1-worker at a does not answer.
              action: Read its log and start it again, or take it out of Prometheus's targets if it is gone for good.

  - name: a bad credential is told at once
    interval: 1m
    input_series:
      - { series: 'brake1_pool_paused{pool="default", cause="auth"}', values: 0 0 1 0 }
      - { series: 'brake1_pool_paused{pool="default", cause="rate_limit"}', values: 1 1 0 0 }
    alert_rule_test:
      - { eval_time: 1m, alertname: Brake1CredentialRefused, exp_alerts: [] }
      - eval_time: 2m
        alertname: Brake1CredentialRefused
        exp_alerts:
          - exp_labels: { severity: critical, pool: default }
            exp_annotations:
              summary: The provider refuses the credential of pool default.
              action: >-
                Give the workers a valid key and restart them. Then `brake1 resume default --server URL` saves waiting
                for the next probe.
      - { eval_time: 3m, alertname: Brake1CredentialRefused, exp_alerts: [] }

  - name: a misconfigured pool is told at once
    interval: 1m
    input_series:
      - { series: 'brake1_pool_paused{pool="default", cause="misconfigured"}', values: 0 0 1 }
      - { series: 'brake1_pool_paused{pool="default", cause="auth"}', values: 1 1 0 }
    alert_rule_test:
      - { eval_time: 1m, alertname: Brake1PoolMisconfigured, exp_alerts: [] }
      - eval_time: 2m
        alertname: Brake1PoolMisconfigured
        exp_alerts:
          - exp_labels: { severity: critical, pool: default }
            exp_annotations:
              summary: Pool default cannot run jobs as it is configured.
              action: >-
                `brake1 pools --server URL` shows the pause, and `brake1 doctor` on a worker checks the pool. Correct
                it, and send the services SIGHUP.

  - name: a spend limit fires until a job gets through
    interval: 1m
    input_series:
      - { series: 'brake1_pool_paused{pool="default", cause="spend_limit"}', values: 1x9 0x5 }
    alert_rule_test:
      - { eval_time: 3m, alertname: Brake1ProviderSpendLimit, exp_alerts: [] }
      - eval_time: 6m
        alertname: Brake1ProviderSpendLimit
        exp_alerts:
          - exp_labels: { severity: warning, pool: default }
            exp_annotations:
              summary: Pool default has reached its provider's spend limit.
              action: >-
                Reviews wait, and go on by themselves when the limit resets. To go on sooner, raise the limit at the
                provider and run `brake1 resume default --server URL`.
      - { eval_time: 11m, alertname: Brake1ProviderSpendLimit, exp_alerts: [] }

  - name: an outage that changes its cause is one outage
    interval: 1m
    input_series:
      - { series: 'brake1_pool_paused{pool="default", cause="rate_limit"}', values: 1x19 0x20 }
      - { series: 'brake1_pool_paused{pool="default", cause="overloaded"}', values: 0x19 1x20 }
      - { series: 'brake1_pool_paused{pool="brief", cause="rate_limit"}', values: 1x19 0x20 }
      - { series: 'brake1_pool_paused{pool="spent", cause="spend_limit"}', values: 1x40 }
    alert_rule_test:
      - { eval_time: 19m, alertname: Brake1ProviderOutage, exp_alerts: [] }
      - eval_time: 31m
        alertname: Brake1ProviderOutage
        exp_alerts:
          - exp_labels: { severity: warning, pool: default }
            exp_annotations:
              summary: Pool default has been rate-limited or overloaded for 30 minutes.
              action: >-
                Reviews wait, and go on by themselves. Check the provider's status. If this is frequent, lower the
                pool's `concurrency` or give it a `fallback`.

  - name: only a long hold fires
    interval: 1m
    input_series:
      - { series: 'brake1_pool_state{pool="default", state="held"}', values: 1x250 }
      - { series: 'brake1_pool_state{pool="second", state="held"}', values: 0x250 }
      - { series: 'brake1_pool_state{pool="second", state="open"}', values: 1x250 }
    alert_rule_test:
      - { eval_time: 3h, alertname: Brake1PoolStillHeld, exp_alerts: [] }
      - eval_time: 4h5m
        alertname: Brake1PoolStillHeld
        exp_alerts:
          - exp_labels: { severity: warning, pool: default }
            exp_annotations:
              summary: The operator has held pool default for four hours.
              action: >-
                `brake1 pools --server URL` shows the reason. If it no longer stands, run `brake1 resume default
                --server URL`.

  - name: queued jobs fire only while their pool runs none and workers have room
    interval: 1m
    input_series:
      - { series: 'brake1_jobs{pool="orphan", state="queued"}', values: 3x40 }
      - { series: 'brake1_jobs{pool="orphan", state="running"}', values: 0x40 }
      - { series: 'brake1_jobs{pool="busy", state="queued"}', values: 3x40 }
      - { series: 'brake1_jobs{pool="busy", state="running"}', values: 6x19 2x20 }
      - { series: 'brake1_jobs{pool="idle", state="queued"}', values: 0x40 }
      - { series: 'brake1_jobs{pool="idle", state="running"}', values: 0x40 }
      - { series: 'brake1_worker_places', values: 6x40 }
    alert_rule_test:
      - { eval_time: 19m, alertname: Brake1JobsUnclaimed, exp_alerts: [] }
      - { eval_time: 25m, alertname: Brake1JobsUnclaimed, exp_alerts: [] }
      - eval_time: 31m
        alertname: Brake1JobsUnclaimed
        exp_alerts:
          - exp_labels: { severity: critical, pool: orphan }
            exp_annotations:
              summary: Workers have free places, but none takes the jobs of pool orphan.
              action: >-
                A worker takes jobs only for the pools in its own configuration. Add this one there, and send the workers SIGHUP.

  - name: a long wait fires only for an open pool
    interval: 1m
    input_series:
      - { series: 'brake1_oldest_wait_seconds{pool="default"}', values: 0+60x50 }
      - { series: 'brake1_pool_state{pool="default", state="open"}', values: 1x50 }
      - { series: 'brake1_oldest_wait_seconds{pool="paused"}', values: 0+60x50 }
      - { series: 'brake1_pool_state{pool="paused", state="open"}', values: 0x50 }
    alert_rule_test:
      - { eval_time: 40m, alertname: Brake1JobsWaitLong, exp_alerts: [] }
      - eval_time: 47m
        alertname: Brake1JobsWaitLong
        exp_alerts:
          - exp_labels: { severity: warning, pool: default }
            exp_annotations:
              summary: Pool default is open, but its jobs wait for more than 30 minutes.
              action: >-
                See "Running against capacity" on the fleet dashboard. Add workers if their places are full, or else
                raise the pool's `concurrency`.

  - name: a budget fires past four fifths, until its window ends
    interval: 1m
    input_series:
      - { series: 'brake1_budget_spent_microusd{budget="day:acme/*", repo="*"}', values: 80e6 81e6 0 }
      - { series: 'brake1_budget_limit_microusd{budget="day:acme/*", repo="*"}', values: 100e6x2 }
    alert_rule_test:
      - { eval_time: 0m, alertname: Brake1BudgetNearlySpent, exp_alerts: [] }
      - eval_time: 1m
        alertname: Brake1BudgetNearlySpent
        exp_alerts:
          - exp_labels: { severity: warning, budget: "day:acme/*", repo: "*" }
            exp_annotations:
              summary: Budget day:acme/* (*) is more than 80% spent.
              action: >-
                `brake1 report --server URL` shows where it went. Raise the budget's `usd` if reviews should not wait
                for its next window.
      - { eval_time: 2m, alertname: Brake1BudgetNearlySpent, exp_alerts: [] }

  - name: a wait for a reservation to come free is quiet
    interval: 1m
    input_series:
      - { series: 'brake1_budget_waiting_reviews{budget="day:acme/*", repo="*"}', values: 2x9 0x29 2x40 }
    alert_rule_test:
      - { eval_time: 9m, alertname: Brake1ReviewsWaitForBudget, exp_alerts: [] }
      - { eval_time: 39m, alertname: Brake1ReviewsWaitForBudget, exp_alerts: [] }
      - eval_time: 71m
        alertname: Brake1ReviewsWaitForBudget
        exp_alerts:
          - exp_labels: { severity: warning, budget: "day:acme/*", repo: "*" }
            exp_annotations:
              summary: Reviews have waited 30 minutes for budget day:acme/* (*).
              action: >-
                They go on by themselves in the next UTC day or month. To go on sooner, raise the budget's `usd` and send the schedulers SIGHUP.

  - name: the loss must be large both in dollars and as a share
    interval: 1m
    input_series:
      - { series: 'brake1_cost_microusd_total{pool="default", outcome="verdict"}', values: 0+200000x120 }
      - { series: 'brake1_cost_microusd_total{pool="default", outcome="stopped"}', values: 0+60000x120 }
      - { series: 'brake1_cost_microusd_total{pool="default", outcome="cancelled"}', values: 0+60000x120 }
      - { series: 'brake1_cost_microusd_total{pool="large", outcome="verdict"}', values: 0+2000000x120 }
      - { series: 'brake1_cost_microusd_total{pool="large", outcome="stopped"}', values: 0+200000x120 }
      - { series: 'brake1_cost_microusd_total{pool="small", outcome="stopped"}', values: 0+10000x120 }
    alert_rule_test:
      - { eval_time: 1h, alertname: Brake1SpendWithoutVerdicts, exp_alerts: [] }
      - eval_time: 2h
        alertname: Brake1SpendWithoutVerdicts
        exp_alerts:
          - exp_labels: { severity: warning, pool: default }
            exp_annotations:
              summary: In six hours, over $10 and over a quarter of the spend of pool default bought no verdict.
              action: >-
                See "Stops by cause" on the fleet dashboard: jobs may need a higher `timeout` or `max_job_usd`. To stop
                the spend meanwhile, run `brake1 pause default --reason TEXT --server URL`.

  - name: only escalated reviews count
    interval: 1m
    input_series:
      - { series: 'brake1_reviews{state="escalated"}', values: 0x59 1x250 }
      - { series: 'brake1_reviews{state="needs_author"}', values: 5x310 }
    alert_rule_test:
      - { eval_time: 4h30m, alertname: Brake1EscalationsWaiting, exp_alerts: [] }
      - eval_time: 5h5m
        alertname: Brake1EscalationsWaiting
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: For four hours there has always been a review that needs a human.
              action: >-
                `brake1 list --needs-human --server URL` names them. Only a human ends an escalation.

  - name: low quota fires until it is renewed
    interval: 1m
    input_series:
      - { series: 'brake1_github_requests_remaining{credential="token"}', values: 250x9 249x9 5000 }
    alert_rule_test:
      - { eval_time: 9m, alertname: Brake1GitHubRequestsLow, exp_alerts: [] }
      - { eval_time: 12m, alertname: Brake1GitHubRequestsLow, exp_alerts: [] }
      - eval_time: 16m
        alertname: Brake1GitHubRequestsLow
        exp_alerts:
          - exp_labels: { severity: warning, credential: token }
            exp_annotations:
              summary: GitHub credential token has fewer than 250 requests left.
              action: >-
                At zero, reviews wait for GitHub's next hour. Turn on webhooks, lengthen `sweep`, or give brake1 a
                credential that nothing else uses.
      - { eval_time: 20m, alertname: Brake1GitHubRequestsLow, exp_alerts: [] }

  - name: one failure fires for an hour
    interval: 1m
    input_series:
      - { series: 'brake1_notifications_total{result="failed"}', values: 0x9 1x70 }
      - { series: 'brake1_notifications_total{result="sent"}', values: 0+1x80 }
    alert_rule_test:
      - { eval_time: 9m, alertname: Brake1NotificationsFailing, exp_alerts: [] }
      - eval_time: 11m
        alertname: Brake1NotificationsFailing
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A notification could not be sent in the last hour.
              action: >-
                Check the URL in the variable that `notify_url_env` names. For what may have gone untold, run `brake1
                list --needs-human --server URL` and `brake1 pools --server URL`.
      - { eval_time: 75m, alertname: Brake1NotificationsFailing, exp_alerts: [] }

  - name: a restart is quiet, and a new message is not
    interval: 1m
    input_series:
      - { series: 'brake1_malformed_messages_total{job="brake1-worker"}', values: 3x4 0x4 1x4 }
    alert_rule_test:
      - { eval_time: 9m, alertname: Brake1MalformedMessages, exp_alerts: [] }
      - eval_time: 11m
        alertname: Brake1MalformedMessages
        exp_alerts:
          - exp_labels: { severity: warning, job: brake1-worker }
            exp_annotations:
              summary: brake1-worker got a message that it could not read.
              action: >-
                Check that schedulers and workers run the same version, and that nothing else publishes to their queues.
                The queue `brake1.malformed` keeps such messages.
