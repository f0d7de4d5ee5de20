//! The owner's changes to the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::Access;
use agenthub_protocol::credential::{Token, TokenKind};
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::{Name, fold};
use agenthub_protocol::owner::{
    self, AgentSpec, DaemonSpec, NamePattern, OwnerToken, PairingCode, PlatformSpec, Rotation, RunState,
    SettingsPatch,
};
use agenthub_protocol::problem::Problem;
use agenthub_protocol::rule::Rules;
use agenthub_protocol::signature::Secret;
use rand::RngExt;

use super::notice::Notice;
use super::{Nudge, Pass};
use crate::catalog::{Agent, Daemon, DaemonId, Entry, Platform, PlatformId};
use crate::checks::{DAY_SECS, check_platform, check_settings};
use crate::command::Answer;
use crate::credential::{Rotating, TokenHash, new_code, new_token};
use crate::record::Stage;
use crate::routing::{Reference, RuleBook};
use crate::tenancy::check_limit;
use crate::time::Millis;
use crate::view;

const PAIRING_LASTS: Duration = Duration::from_mins(10);
/// On chat platforms these address everybody, so they must wake nobody.
const RESERVED_NAMES: [&str; 4] = ["all", "here", "channel", "everyone"];

impl Pass<'_> {
    pub(super) fn put_platform(&mut self, name: &Name, spec: &PlatformSpec) -> Result<Answer, Problem> {
        let mut spec = PlatformSpec { roles: fold_roles(&spec.roles)?, ..spec.clone() };
        let before = self.catalog.platforms().get(name).cloned();
        let old_connector = before.as_ref().and_then(|it| it.spec.connector.as_ref());
        spec.connector.iter_mut().for_each(|it| it.keep_secrets(old_connector));
        check_platform(&spec)?;
        spec.approvers.roles = spec.approvers.roles.iter().map(|role| fold(role)).collect();
        let named = spec
            .agents
            .iter()
            .filter_map(|agent| if let NamePattern::One(name) = agent { Some(name) } else { None });
        if before.is_none() {
            check_limit(
                "platforms",
                self.standing.plan.platforms,
                self.catalog.platforms().len() as i64 + 1,
            )?;
        }
        self.create_agents(named)?;

        if let Some(before) = &before {
            let mut platform = Platform::new(before.id, name.clone(), spec, before.secrets.clone());
            let (new, old) = (&platform.spec, &before.spec);
            if (&new.callback, new.pull, &new.connector) != (&old.callback, old.pull, &old.connector) {
                self.nudge(Nudge::Deliveries(platform.id));
            }
            if new.connector != old.connector {
                self.restart_connection(&mut platform, old_connector);
            }
            return Ok(self.save_platform("updated", platform, None));
        }
        let secret = self.new_secret();
        let id = PlatformId(self.ledger_seq + 1);
        let mut platform = Platform::new(id, name.clone(), spec, Rotating::new(secret.clone()));
        let is_native = platform.spec.connector.is_none();
        if !is_native {
            self.restart_connection(&mut platform, None);
        }
        Ok(Answer::Created(Box::new(self.save_platform("created", platform, is_native.then_some(secret)))))
    }

    pub(super) fn rotate_platform(&mut self, name: &Name, rotation: &Rotation) -> Result<Answer, Problem> {
        let mut platform = Platform::clone(named(self.catalog.platforms(), "platform", name)?);
        let secret = self.new_secret();
        platform.secrets.rotate(secret.clone(), self.now, self.end_of_overlap(rotation)?);
        Ok(self.save_platform("rotated", platform, Some(secret)))
    }

    fn save_platform(&mut self, verb: &str, platform: Platform, secret: Option<Secret>) -> Answer {
        let shown = owner::Platform { secret, ..view::platform(&platform) };
        self.save_entry(verb, Entry::Platform(Arc::new(platform)));
        Answer::Platform(Box::new(shown))
    }

    pub(super) fn delete_platform(&mut self, name: &Name) -> Result<Answer, Problem> {
        let platform = named(self.catalog.platforms(), "platform", name)?.clone();
        self.catalog.rules().check_unused(Reference::Platform(name))?;
        self.nudge(Nudge::Deliveries(platform.id));
        self.nudge(Nudge::DeadLetters(platform.id));
        self.rows.connections.delete(platform.id);
        self.delete_schedules("platform_deleted", |of, _| of == platform.id);
        Ok(self.delete_entry(&Entry::Platform(platform)))
    }

    pub(super) fn put_daemon(&mut self, name: &Name, spec: &DaemonSpec) -> Result<Answer, Problem> {
        if !self.catalog.daemons().contains_key(name) {
            check_limit("daemons", self.standing.plan.daemons, self.catalog.daemons().len() as i64 + 1)?;
        }
        self.create_agents(&spec.agents)?;
        if let Some(before) = self.catalog.daemons().get(name) {
            let daemon = Daemon { spec: spec.clone(), ..Daemon::clone(before) };
            if !before.spec.agents.is_subset(&spec.agents) {
                self.nudge(Nudge::OpenRuns);
            }
            self.agenda.daemons.insert(daemon.id);
            return Ok(Answer::Daemon(self.save_daemon("updated", daemon)));
        }
        let token = new_token(TokenKind::Daemon, self.rng.random());
        let id = DaemonId(self.ledger_seq + 1);
        let daemon = Daemon {
            id,
            name: name.clone(),
            spec: spec.clone(),
            tokens: Rotating::new(TokenHash::of(&token)),
            pairing: None,
        };
        let shown = owner::Daemon { token: Some(token), ..self.save_daemon("created", daemon) };
        Ok(Answer::Created(Box::new(Answer::Daemon(shown))))
    }

    pub(super) fn rotate_daemon(&mut self, name: &Name, rotation: &Rotation) -> Result<Answer, Problem> {
        let daemon = Daemon::clone(named(self.catalog.daemons(), "daemon", name)?);
        Ok(self.replace_token("rotated", daemon, self.end_of_overlap(rotation)?))
    }

    pub(super) fn start_pairing(&mut self, name: &Name) -> Result<Answer, Problem> {
        let daemon = Daemon::clone(named(self.catalog.daemons(), "daemon", name)?);
        // 78 bits, since anyone may try a code.
        let code = Token::new(&[(); 4].map(|()| new_code(&mut self.rng, 4)).join("-"));
        let until = self.now + PAIRING_LASTS;
        self.save_daemon("invited", Daemon { pairing: Some((TokenHash::of_code(&code), until)), ..daemon });
        Ok(Answer::PairingCode(PairingCode { code, expires_at: until.into() }))
    }

    pub(super) fn pair(&mut self, code: &TokenHash) -> Result<Answer, Problem> {
        let daemon = Daemon::clone(self.catalog.daemon_by_code(code, self.now)?);
        self.standing.check_active()?;
        Ok(self.replace_token("paired", daemon, self.now))
    }

    fn replace_token(&mut self, verb: &str, mut daemon: Daemon, others_end: Millis) -> Answer {
        let token = new_token(TokenKind::Daemon, self.rng.random());
        daemon.tokens.rotate(TokenHash::of(&token), self.now, others_end);
        daemon.pairing = None;
        self.close_when_token_ends(&daemon);
        Answer::Daemon(owner::Daemon { token: Some(token), ..self.save_daemon(verb, daemon) })
    }

    fn save_daemon(&mut self, verb: &str, daemon: Daemon) -> owner::Daemon {
        let shown = view::daemon(&daemon, self.rows.links.get(&daemon.id));
        self.save_entry(verb, Entry::Daemon(Arc::new(daemon)));
        shown
    }

    pub(super) fn delete_daemon(&mut self, name: &Name) -> Result<Answer, Problem> {
        let daemon = named(self.catalog.daemons(), "daemon", name)?.clone();
        let link = self.rows.links.get(&daemon.id).cloned();
        self.rows.links.delete(daemon.id);
        self.count_connection(link.as_ref(), None);
        let answer = self.delete_entry(&Entry::Daemon(daemon));
        let Some(link) = link else { return Ok(answer) };
        if let Some(socket) = &link.socket {
            self.close_revoked(socket, Duration::ZERO);
        }
        for id in &link.held {
            let Some(mut run) = self.rows.runs.get(id).cloned() else { continue };
            self.release(&mut run, Stage::Dropped);
            if run.ended_at.is_none() {
                self.stop(&mut run, RunState::Failed, "daemon_deleted", &Notice::DaemonDeleted);
            }
            self.save_run(run);
        }
        Ok(answer)
    }

    pub(super) fn put_agent(&mut self, name: &Name, spec: &AgentSpec) -> Result<Answer, Problem> {
        let spec = AgentSpec { roles: fold_roles(&spec.roles)?, ..spec.clone() };
        if let Some(before) = self.catalog.agents().get(name) {
            return Ok(self.save_agent("updated", before.id, name, spec));
        }
        self.check_new_agents("name", &[name])?;
        Ok(Answer::Created(Box::new(self.save_agent("created", self.ledger_seq + 1, name, spec))))
    }

    fn create_agents<'a>(&mut self, names: impl IntoIterator<Item = &'a Name>) -> Result<(), Problem> {
        let new: Vec<_> =
            names.into_iter().filter(|name| !self.catalog.agents().contains_key(*name)).collect();
        self.check_new_agents("agents", &new)?;
        for name in new {
            self.save_agent("created", self.ledger_seq + 1, name, AgentSpec::default());
        }
        Ok(())
    }

    fn check_new_agents(&self, field: &str, names: &[&Name]) -> Result<(), Problem> {
        if let Some(name) = names.iter().find(|name| RESERVED_NAMES.contains(&name.as_str())) {
            return Err(Problem::invalid(
                field,
                format_args!("`{name}` addresses everybody, so no agent may have that name"),
            ));
        }
        let limit = self.standing.plan.agents.filter(|_| !names.is_empty());
        check_limit("agents", limit, (self.catalog.agents().len() + names.len()) as i64)
    }

    fn save_agent(&mut self, verb: &str, id: i64, name: &Name, spec: AgentSpec) -> Answer {
        let agent = Agent { id, name: name.clone(), spec };
        let answer = Answer::Agent(view::agent(&agent));
        self.save_entry(verb, Entry::Agent(Arc::new(agent)));
        answer
    }

    /// Also takes the name off platforms, daemons and agents, so that a later namesake starts with no grants.
    pub(super) fn delete_agent(&mut self, name: &Name) -> Result<Answer, Problem> {
        let catalog = self.catalog.clone();
        let agent = named(catalog.agents(), "agent", name)?.clone();
        catalog.rules().check_unused(Reference::Agent(name))?;
        let pattern = NamePattern::One(name.clone());
        for platform in
            catalog.platforms().values().filter(|platform| platform.spec.agents.contains(&pattern))
        {
            let mut platform = Platform::clone(platform);
            platform.spec.agents.remove(&pattern);
            self.save_platform("updated", platform, None);
        }
        for daemon in catalog.daemons().values().filter(|daemon| daemon.spec.agents.contains(name)) {
            let mut daemon = Daemon::clone(daemon);
            daemon.spec.agents.remove(name);
            self.save_daemon("updated", daemon);
        }
        for taker in catalog.takers_of(name) {
            let mut spec = taker.spec.clone();
            spec.handoff_from.remove(name);
            self.save_agent("updated", taker.id, &taker.name, spec);
        }
        self.delete_schedules("agent_deleted", |_, agent| agent == name);
        Ok(self.delete_entry(&Entry::Agent(agent)))
    }

    pub(super) fn put_rules(&mut self, book: &RuleBook) -> Result<Answer, Problem> {
        book.check_against(&self.catalog)?;
        self.nudge(Nudge::OpenRuns);
        self.save_entry("saved", Entry::Rules(Arc::new(book.as_version(self.ledger_seq + 1))));
        Ok(Answer::Rules(Rules { rules: book.rules().to_vec() }))
    }

    pub(super) fn patch_settings(&mut self, patch: &SettingsPatch) -> Result<Answer, Problem> {
        let mut settings = self.catalog.settings().clone();
        for (setting, value) in [
            (&mut settings.hop_limit, patch.hop_limit),
            (&mut settings.handoff_limit, patch.handoff_limit),
            (&mut settings.history_bytes, patch.history_bytes),
            (&mut settings.thread_wakes_per_hour, patch.thread_wakes_per_hour),
            (&mut settings.run_expiry_secs, patch.run_expiry_secs),
            (&mut settings.offline_notice_secs, patch.offline_notice_secs),
            (&mut settings.retain_text_days, patch.retain_text_days),
        ] {
            *setting = value.unwrap_or(*setting);
        }
        check_settings(&settings)?;
        if patch.run_expiry_secs.or(patch.offline_notice_secs).is_some() {
            self.nudge(Nudge::OpenRuns);
        }
        self.save_entry("changed", Entry::Settings(settings.clone()));
        if patch.retain_text_days.is_some() {
            self.nudge(Nudge::KeptEvents(self.retention()));
        }
        Ok(Answer::Settings(settings))
    }

    pub(super) fn rotate_owner(
        &mut self,
        mut tokens: Rotating<TokenHash>,
        rotation: &Rotation,
    ) -> Result<Answer, Problem> {
        let token = new_token(TokenKind::Owner, self.rng.random());
        tokens.rotate(TokenHash::of(&token), self.now, self.end_of_overlap(rotation)?);
        self.save_entry("rotated", Entry::Owner(tokens));
        Ok(Answer::OwnerToken(OwnerToken { token }))
    }

    pub(super) fn new_secret(&mut self) -> Secret {
        Secret::from_bytes(&self.rng.random::<[u8; 32]>())
    }

    fn end_of_overlap(&self, rotation: &Rotation) -> Result<Millis, Problem> {
        if rotation.overlap_secs > 30 * DAY_SECS {
            return Err(Problem::invalid("overlap_secs", "must be at most 30 days"));
        }
        Ok(self.now.plus_secs(rotation.overlap_secs))
    }

    fn save_entry(&mut self, verb: &str, entry: Entry) {
        self.record_entry(verb, &entry);
        self.store_entry(entry);
    }

    pub(super) fn store_entry(&mut self, entry: Entry) {
        self.out.catalog_changes.insert(entry.key(), Some(entry.clone()));
        Arc::make_mut(&mut self.catalog).put(entry);
    }

    /// Runs that depended on the entry may be many, so their timers deal with them.
    fn delete_entry(&mut self, entry: &Entry) -> Answer {
        self.record_entry("deleted", entry);
        self.out.catalog_changes.insert(entry.key(), None);
        Arc::make_mut(&mut self.catalog).set(&entry.key(), None);
        self.nudge(Nudge::OpenRuns);
        Answer::Done
    }

    fn record_entry(&mut self, verb: &str, entry: &Entry) {
        let blank = Decision::default();
        let (noun, about) = match entry {
            Entry::Owner(_) => ("owner", blank),
            Entry::Settings(_) => ("settings", blank),
            Entry::Keys(_) => ("keys", blank),
            Entry::Rules(_) => ("rules", blank),
            Entry::Platform(platform) => {
                ("platform", Decision { platform: Some(platform.name.clone()), ..blank })
            }
            Entry::Daemon(daemon) => ("daemon", Decision { daemon: Some(daemon.name.clone()), ..blank }),
            Entry::Agent(agent) => ("agent", Decision { agent: Some(agent.name.clone()), ..blank }),
        };
        self.record(&format!("{noun}.{verb}"), about);
    }
}

fn named<'a, T>(entries: &'a BTreeMap<Name, T>, noun: &str, name: &Name) -> Result<&'a T, Problem> {
    entries.get(name).ok_or_else(|| Problem::not_found(noun, name))
}

fn fold_roles(roles: &BTreeMap<String, Access>) -> Result<BTreeMap<String, Access>, Problem> {
    let mut folded = BTreeMap::new();
    for (role, access) in roles {
        if folded.insert(fold(role), *access).is_some_and(|other| other != *access) {
            return Err(Problem::invalid(
                "roles",
                format_args!("`{role}` is listed twice, and role names ignore case"),
            ));
        }
    }
    Ok(folded)
}
