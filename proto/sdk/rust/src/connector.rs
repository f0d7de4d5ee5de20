//! Setting a connector up, which takes several calls.

use agenthub_protocol::connector::{CheckRequest, Checkup};
use agenthub_protocol::credential::Token;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{PlatformSpec, Visibility};

use crate::{Error, Owner};

#[derive(Debug)]
pub struct ConnectorSetUp {
    /// With faults, it cannot work.
    pub checkup: Checkup,
    /// A new connector, or a new credential, that cannot work is not kept.
    pub is_saved: bool,
    /// A new one, if the owner has to give it to the platform.
    pub webhook_secret: Option<Token>,
    /// A repository turned out to be public, so the platform is too.
    pub became_public: bool,
}

impl Owner {
    /// Saves a connector, tries it, and has it create its webhooks where their secret or their repositories are new.
    pub async fn set_up_connector(
        &self,
        name: &Name,
        mut spec: PlatformSpec,
        is_new: bool,
    ) -> Result<ConnectorSetUp, Error> {
        let failed = |checkup, is_saved| {
            Ok(ConnectorSetUp { checkup, is_saved, webhook_secret: None, became_public: false })
        };
        let before = if is_new { None } else { self.platform(name).await?.spec.connector };
        // First, since the credential that one replaces cannot be read back.
        if let Some(mut proposed) = spec.connector.clone().filter(|_| before.is_some()) {
            proposed.accounts.retain(|_, it| it.token.is_some() || it.socket_token.is_some());
            if !proposed.accounts.is_empty() {
                let checkup = self
                    .check_platform(name, &CheckRequest { set_up: false, connector: Some(proposed) })
                    .await?;
                if !checkup.faults.is_empty() {
                    return failed(checkup, false);
                }
            }
        }
        self.put_platform(name, &spec).await?;
        let secret = spec
            .connector
            .as_ref()
            .and_then(|it| it.webhook_secret.clone())
            .filter(|it| !it.expose().is_empty());
        let mut checkup = self.check_platform(name, &CheckRequest::default()).await?;
        if !checkup.faults.is_empty() {
            if is_new {
                self.delete_platform(name).await?;
            }
            return failed(checkup, !is_new);
        }
        let has_new_channels = before
            .zip(spec.connector.as_ref())
            .is_some_and(|(old, new)| !new.channels.is_subset(&old.channels));
        if secret.is_some() || has_new_channels {
            checkup = self.check_platform(name, &CheckRequest { set_up: true, connector: None }).await?;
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
            is_saved: true,
            became_public,
        })
    }
}
