//! Callbacks that couriers are sending now, counted so that each platform keeps to its cap.

use std::collections::HashMap;

use agenthub_domain::catalog::PlatformId;
use agenthub_domain::record::InstanceId;
use agenthub_domain::time::Millis;
use agenthub_protocol::id::DeliveryId;

/// Each with the end of its lease, after which it no longer counts even if no report came.
#[derive(Default)]
pub(crate) struct SendsUnderWay(HashMap<InstanceId, HashMap<(PlatformId, DeliveryId), Millis>>);

impl SendsUnderWay {
    pub(crate) fn started(
        &mut self,
        instance: InstanceId,
        platform: PlatformId,
        delivery: DeliveryId,
        until: Millis,
    ) {
        self.0.entry(instance).or_default().insert((platform, delivery), until);
    }

    pub(crate) fn ended(&mut self, instance: InstanceId, platform: PlatformId, delivery: &DeliveryId) {
        if let Some(sends) = self.0.get_mut(&instance) {
            sends.remove(&(platform, delivery.clone()));
        }
    }

    pub(crate) fn count(&mut self, instance: InstanceId, now: Millis) -> HashMap<PlatformId, usize> {
        let mut counts = HashMap::new();
        if let Some(sends) = self.0.get_mut(&instance) {
            sends.retain(|_, until| now < *until);
            sends.keys().for_each(|(platform, _)| *counts.entry(*platform).or_default() += 1);
        }
        if counts.is_empty() {
            self.0.remove(&instance);
        }
        counts
    }
}
