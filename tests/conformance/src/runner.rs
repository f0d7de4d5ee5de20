//! Chooses how callbacks arrive, and runs each check in a scene of its own.

use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use url::Host;

use crate::checks::{self, Requirement};
use crate::listener::Listener;
use crate::report::{Callbacks, Finding, Report};
use crate::scene::Scene;
use crate::stop::{Checked, Stop};
use crate::target::Target;
use crate::{Error, Options};

/// Once `interrupt` is cancelled it cleans up, and reports the remaining requirements as skipped.
///
/// The process must have a default `rustls` provider.
pub async fn run(options: &Options, interrupt: CancellationToken) -> Result<Report, Error> {
    let chosen = checks::chosen(&options.only)?;
    let mut target = Target::reach(options, interrupt.clone()).await?;
    let mut leftovers = Vec::new();
    let callbacks = arrange_callbacks(options, &mut target, &mut leftovers).await?;

    let mut ended: Vec<_> = stream::iter(chosen.into_iter().enumerate())
        .map(async |(place, requirement)| (place, requirement, check(&target, requirement).await))
        .buffer_unordered(options.checks_at_once.get())
        .collect()
        .await;
    ended.sort_by_key(|(place, ..)| *place);

    let mut requirements = Vec::new();
    for (_, requirement, (mut checked, mut left)) in ended {
        leftovers.append(&mut left);
        if matches!(checked, Err(Stop::NoRoom(_))) {
            // Alone, it may fit.
            (checked, left) = check(&target, requirement).await;
            leftovers.append(&mut left);
        }
        requirements.push(Finding { id: requirement.id, title: requirement.title, verdict: checked.into() });
    }
    Ok(Report { callbacks, requirements, leftovers, interrupted: interrupt.is_cancelled() })
}

/// Also returns what the check left behind.
async fn check(target: &Target, requirement: &Requirement) -> (Checked, Vec<String>) {
    if let Err(interrupted) = target.owner.patience.may_go_on() {
        return (Err(interrupted), Vec::new());
    }
    let scene = Scene::new(target);
    let checked = (requirement.check)(&scene).await;
    (checked, scene.clear().await)
}

async fn arrange_callbacks(
    options: &Options,
    target: &mut Target,
    leftovers: &mut Vec<String>,
) -> Result<Callbacks, Error> {
    let reason = if options.pull {
        "`--pull` was given".to_owned()
    } else if !may_reach_listener(options) {
        "the hub is on another machine, and `--callback-url` was not given".to_owned()
    } else {
        let listener = Listener::start(options.listen, options.callback_url.as_ref()).await;
        let listener = listener.map_err(|why| Error::Listen(options.listen, why))?;
        let url = target.listener.insert(listener).url.clone();
        let scene = Scene::new(target);
        let obstacle = obstacle_to_callbacks(&scene).await;
        leftovers.extend(scene.clear().await);
        // Any other trouble is for the checks to report.
        let Ok(Some(obstacle)) = obstacle else { return Ok(Callbacks::Sent { url }) };
        target.listener = None;
        format!("the hub cannot call {url} ({obstacle})")
    };
    if target.has_feature("pull") {
        Ok(Callbacks::Pulled { reason })
    } else {
        Err(Error::Unfit(format!("{reason}, but it does not list the feature `pull`")))
    }
}

/// A hub elsewhere must not be sent to a loopback address, which would be its own.
fn may_reach_listener(options: &Options) -> bool {
    let is_hub_here = match (options.url.host(), options.resolve) {
        (Some(Host::Ipv4(address)), _) => address.is_loopback(),
        (Some(Host::Ipv6(address)), _) => address.is_loopback(),
        (_, Some(address)) => address.is_loopback(),
        (Some(Host::Domain(name)), None) => name.rsplit('.').next() == Some("localhost"),
        (None, None) => false,
    };
    let address = options.listen.ip();
    is_hub_here || options.callback_url.is_some() || !(address.is_loopback() || address.is_unspecified())
}

/// Has the hub try one callback, and returns its reason if that failed.
async fn obstacle_to_callbacks(scene: &Scene<'_>) -> Checked<Option<String>> {
    let platform = scene.platform(json!({})).await?;
    scene.order_run(&platform.wake(&scene.mention()).await?, "cancel").await?;
    let outcome = async || {
        let Err(nothing_yet) = platform.callback_so_far(&json!({})) else { return Ok(None) };
        let mut undelivered = platform.undelivered("pending").await?;
        undelivered.extend(platform.undelivered("dead").await?);
        let error = undelivered.iter().find_map(|delivery| delivery["last_error"].as_str());
        error.map(|error| Some(error.to_owned())).ok_or(nothing_yet)
    };
    scene.until(outcome).await
}
