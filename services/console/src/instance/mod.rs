//! The pages of one instance, hosted or self-hosted.

mod agents;
mod approvals;
mod comments;
mod connectors;
mod daemons;
mod data;
mod deliveries;
mod ledger;
mod member;
mod members;
mod overview;
mod platforms;
mod policy;
mod rules;
mod runs;
mod schedules;
mod settings;

use self::member::{AsOwner, Member};
use crate::Routes;

pub(crate) fn routes() -> Routes {
    [
        overview::routes(),
        comments::routes(),
        daemons::routes(),
        platforms::routes(),
        connectors::routes(),
        agents::routes(),
        policy::routes(),
        rules::routes(),
        schedules::routes(),
        runs::routes(),
        approvals::routes(),
        deliveries::routes(),
        ledger::routes(),
        members::routes(),
        settings::routes(),
        data::routes(),
    ]
    .into_iter()
    .fold(Routes::new(), Routes::merge)
}
