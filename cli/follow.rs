//! Follows a review that is under way, showing its progress.

use brake1_scheduler::view::Status;

use crate::show::Progress;

/// Returns the first status that needs someone, or that `enough` accepts. `changed` waits for the one after.
pub async fn follow(
    mut status: Status,
    enough: impl Fn(&Status) -> bool,
    changed: impl AsyncFn(&Status) -> anyhow::Result<Status>,
) -> anyhow::Result<Status> {
    let mut progress = Progress::after(status.jobs.iter().filter_map(|job| job.ended_at).max().unwrap_or_default());
    while status.is_under_way() && status.problem.is_none() && !enough(&status) {
        progress.show(&status);
        status = changed(&status).await?;
    }
    Ok(status)
}
