//! Setting a connector up, which takes several calls.

use agenthub_protocol::connector::{CheckRequest, Checkup};
use agenthub_protocol::credential::Token;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{PlatformSpec, Visibility};

use crate::{Error, Owner};

#[derive(Debug)]
pub struct ConnectorSetUp {
    /// With faults it cannot work, and a new one has been removed again.
    pub checkup: Checkup,
    /// A new one, if the owner has to give it to the platform.
    pub webhook_secret: Option<Token>,
    /// A repository turned out to be public, so the platform is too.
    pub became_public: bool,
}

impl Owner {
    /// Saves a connector, tries it, and has it create its webhooks if it comes with a secret for them.
    pub async fn set_up_connector(
        &self,
        name: &Name,
        mut spec: PlatformSpec,
        is_new: bool,
    ) -> Result<ConnectorSetUp, Error> {
        self.put_platform(name, &spec).await?;
        let secret = spec
            .connector
            .as_ref()
            .and_then(|it| it.webhook_secret.clone())
            .filter(|it| !it.expose().is_empty());
        let mut checkup = self.check_platform(name, &CheckRequest { set_up: false }).await?;
        if !checkup.faults.is_empty() {
            if is_new {
                self.delete_platform(name).await?;
            }
            return Ok(ConnectorSetUp { checkup, webhook_secret: None, became_public: false });
        }
        if secret.is_some() {
            checkup = self.check_platform(name, &CheckRequest { set_up: true }).await?;
            checkup.notes.append(&mut checkup.faults);
        }
        let became_public =
            is_new && checkup.is_public && spec.connector.as_ref().is_some_and(|it| it.private_only);
        if became_public {
            spec.choose_visibility(Visibility::Public);
            self.put_platform(name, &spec).await?;
        }
        Ok(ConnectorSetUp {
            webhook_secret: secret.filter(|_| checkup.needs_webhook),
            checkup,
            became_public,
        })
    }
}
