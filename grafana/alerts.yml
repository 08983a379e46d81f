# Rules drop `instance` where they can, so that an alert stays the same one when another scheduler takes the lease.
groups:
  - name: brake1
    rules:
      - alert: Brake1NoWriter
        expr: absent(brake1_scheduler_writer == 1)
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: No scheduler holds the lease, so no review moves.
          action: >-
            Check that a scheduler runs and that Prometheus can reach it. Then run `brake1 doctor` beside it, since the
            lease is in Redis.

      - alert: Brake1SchedulerNotReady
        expr: brake1_scheduler_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Scheduler {{ $labels.instance }} cannot use Redis or RabbitMQ.
          action: >-
            Run `brake1 doctor` beside it and bring back the service that it names. Workers keep their verdicts
            meanwhile, so do not restart them.

      - alert: Brake1NoWorkers
        expr: max(brake1_workers) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The scheduler hears from no worker, so no job starts.
          action: >-
            Start a worker, or read the log of one that exits. It needs RabbitMQ, the scheduler's queue prefix, and each
            pool's program and key.

      - alert: Brake1WorkerBenched
        expr: max(brake1_workers_benched) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A worker cannot use a pool or fetch a repository.
          action: >-
            `brake1 pools --server URL` names the host, what it lacks and why. Mend that, then send the worker
            SIGHUP or wait for its next try.

      - alert: Brake1ProcessDown
        expr: up{job=~"brake1-scheduler|brake1-worker"} == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.job }} at {{ $labels.instance }} does not answer.
          action: Read its log and start it again, or take it out of Prometheus's targets if it is gone for good.

      - alert: Brake1CredentialRefused
        expr: max by (pool) (brake1_pool_paused{cause="auth"}) == 1
        labels: { severity: critical }
        annotations:
          summary: The provider refuses the credential of pool {{ $labels.pool }}.
          action: >-
            Give the workers a valid key and restart them. Then `brake1 resume {{ $labels.pool }} --server URL` saves
            waiting for the next probe.

      - alert: Brake1PoolMisconfigured
        expr: max by (pool) (brake1_pool_paused{cause="misconfigured"}) == 1
        labels: { severity: critical }
        annotations:
          summary: Pool {{ $labels.pool }} cannot run jobs as it is configured.
          action: >-
            `brake1 pools --server URL` shows the pause, and `brake1 doctor` on a worker checks the pool. Correct it,
            and send the services SIGHUP.

      - alert: Brake1ProviderSpendLimit
        expr: max by (pool) (brake1_pool_paused{cause="spend_limit"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Pool {{ $labels.pool }} has reached its provider's spend limit.
          action: >-
            Reviews wait, and go on by themselves when the limit resets. To go on sooner, raise the limit at the
            provider and run `brake1 resume {{ $labels.pool }} --server URL`.

      - alert: Brake1ProviderOutage
        expr: max by (pool) (brake1_pool_paused{cause=~"rate_limit|overloaded"}) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Pool {{ $labels.pool }} has been rate-limited or overloaded for 30 minutes.
          action: >-
            Reviews wait, and go on by themselves. Check the provider's status. If this is frequent, lower the pool's
            `concurrency` or give it a `fallback`.

      - alert: Brake1PoolStillHeld
        expr: max by (pool) (brake1_pool_state{state="held"}) == 1
        for: 4h
        labels: { severity: warning }
        annotations:
          summary: The operator has held pool {{ $labels.pool }} for four hours.
          action: >-
            `brake1 pools --server URL` shows the reason. If it no longer stands, run `brake1 resume {{ $labels.pool }}
            --server URL`.

      - alert: Brake1JobsUnclaimed
        expr: |
          max by (pool) (brake1_jobs{state="queued"}) > 0
          and max by (pool) (brake1_jobs{state="running"}) == 0
          and on () sum(brake1_jobs{state="running"}) < max(brake1_worker_places)
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Workers have free places, but none takes the jobs of pool {{ $labels.pool }}.
          action: >-
            A worker takes jobs only for the pools in its own configuration. Add this one there, and send the workers SIGHUP.

      - alert: Brake1JobsWaitLong
        expr: |
          max by (pool) (brake1_oldest_wait_seconds) > 1800
          and max by (pool) (brake1_pool_state{state="open"}) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Pool {{ $labels.pool }} is open, but its jobs wait for more than 30 minutes.
          action: >-
            See "Running against capacity" on the fleet dashboard. Add workers if their places are full, or else raise
            the pool's `concurrency`.

      - alert: Brake1BudgetNearlySpent
        expr: max by (budget, repo) (brake1_budget_spent_microusd / brake1_budget_limit_microusd) > 0.8
        labels: { severity: warning }
        annotations:
          summary: Budget {{ $labels.budget }} ({{ $labels.repo }}) is more than 80% spent.
          action: >-
            `brake1 report --server URL` shows where it went. Raise the budget's `usd` if reviews should not wait for
            its next window.

      - alert: Brake1ReviewsWaitForBudget
        expr: max by (budget, repo) (brake1_budget_waiting_reviews) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Reviews have waited 30 minutes for budget {{ $labels.budget }} ({{ $labels.repo }}).
          action: >-
            They go on by themselves in the next UTC day or month. To go on sooner, raise the budget's `usd` and send the schedulers SIGHUP.

      - alert: Brake1SpendWithoutVerdicts
        expr: |
          sum by (pool) (increase(brake1_cost_microusd_total{outcome!="verdict"}[6h])) > 10e6
          > 0.25 * sum by (pool) (increase(brake1_cost_microusd_total[6h]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: In six hours, over $10 and over a quarter of the spend of pool {{ $labels.pool }} bought no verdict.
          action: >-
            See "Stops by cause" on the fleet dashboard: jobs may need a higher `timeout` or `max_job_usd`. To stop the
            spend meanwhile, run `brake1 pause {{ $labels.pool }} --reason TEXT --server URL`.

      - alert: Brake1EscalationsWaiting
        expr: max(brake1_reviews{state="escalated"}) > 0
        for: 4h
        labels: { severity: warning }
        annotations:
          summary: For four hours there has always been a review that needs a human.
          action: >-
            `brake1 list --needs-human --server URL` names them. Only a human ends an escalation.

      - alert: Brake1GitHubRequestsLow
        expr: min by (credential) (brake1_github_requests_remaining) < 250
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: GitHub credential {{ $labels.credential }} has fewer than 250 requests left.
          action: >-
            At zero, reviews wait for GitHub's next hour. Turn on webhooks, lengthen `sweep`, or give brake1 a
            credential that nothing else uses.

      - alert: Brake1NotificationsFailing
        expr: sum(increase(brake1_notifications_total{result="failed"}[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: A notification could not be sent in the last hour.
          action: >-
            Check the URL in the variable that `notify_url_env` names. For what may have gone untold, run `brake1 list
            --needs-human --server URL` and `brake1 pools --server URL`.

      - alert: Brake1MalformedMessages
        expr: sum by (job) (increase(brake1_malformed_messages_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.job }} got a message that it could not read.
          action: >-
            Check that schedulers and workers run the same version, and that nothing else publishes to their queues. The
            queue `brake1.malformed` keeps such messages.
