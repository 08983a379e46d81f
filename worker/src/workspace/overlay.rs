//! Gives one process tree a writable view of a shared checkout, without copying it.

use std::{path::Path, process::Stdio};

use crate::supervisor;

/// A supervisor mounts the overlay of `checkout` from the folders in `layers`.
pub fn prepare(layers: &Path, checkout: &Path) -> std::io::Result<()> {
    for dir in ["upper", "work"] {
        std::fs::create_dir_all(layers.join(dir))?;
    }
    // The checkout is linked, since mount options cannot contain every character that a path can.
    std::os::unix::fs::symlink(checkout, layers.join("lower"))
}

/// Containers and hardened systems often forbid the namespaces that an overlay needs.
pub async fn is_allowed(scratch: &Path) -> bool {
    let probe = async {
        let (layers, checkout) = (scratch.join("probe-layers"), scratch.join("probe"));
        std::fs::create_dir(&checkout)?;
        prepare(&layers, &checkout)?;
        supervisor::command(Some(&layers), &[])?.current_dir(checkout).stderr(Stdio::null()).status().await
    };
    cfg!(target_os = "linux") && probe.await.is_ok_and(|status| status.success())
}

/// The mount is seen by this process and its descendants alone, and goes with the last of them.
#[cfg(target_os = "linux")]
pub fn mount_over_current_dir(layers: &Path) -> anyhow::Result<()> {
    use nix::{
        mount::{MsFlags, mount},
        sched::{CloneFlags, unshare},
        unistd::{getegid, geteuid},
    };

    let (checkout, user, group) = (std::env::current_dir()?, geteuid(), getegid());
    // Without `volatile`, the end of the mount would wait for the whole file system to be written out.
    let mut options = "lowerdir=lower,upperdir=upper,workdir=work,volatile".to_owned();
    if user.is_root() {
        unshare(CloneFlags::CLONE_NEWNS)?;
    } else {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        std::fs::write("/proc/self/setgroups", "deny")?;
        std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
        options += ",userxattr";
    }
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_SLAVE, None::<&str>)?;
    std::env::set_current_dir(layers)?;
    mount(Some("overlay"), &checkout, Some("overlay"), MsFlags::empty(), Some(options.as_str()))?;
    Ok(std::env::set_current_dir(&checkout)?)
}

#[cfg(not(target_os = "linux"))]
pub fn mount_over_current_dir(_layers: &Path) -> anyhow::Result<()> {
    anyhow::bail!("overlays need Linux")
}
