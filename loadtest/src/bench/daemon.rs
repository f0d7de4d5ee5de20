//! A daemon whose agent answers at once.

use std::collections::HashSet;
use std::sync::Arc;

use agenthub_protocol::VERSION;
use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::{Assignment, Attempt, DaemonFrame, Finish, Hello, HubFrame, Outcome};
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::DaemonSpec;
use agenthub_sdk::{DaemonSocket, Hub, Incoming, Owner, RunClient};
use anyhow::{Context, Result, ensure};

use super::scene::Scene;
use crate::endpoint::Endpoint;

/// A daemon that its instance knows.
pub struct Login {
    pub instance: Hub,
    token: Token,
    agent: Name,
    slots: u32,
}

impl Login {
    pub async fn register(owner: &Owner, agent: &Name, slots: u32) -> Result<Self> {
        let daemon = owner.put_daemon(agent, &DaemonSpec { agents: [agent.clone()].into() }).await?;
        let token = daemon.token.context("the new daemon has no token")?;
        Ok(Self { instance: owner.hub().clone(), token, agent: agent.clone(), slots })
    }

    /// Connects for the first time.
    pub async fn enter(&self, gateway: &Endpoint) -> Result<DaemonSocket> {
        Ok(self.connect(&gateway.reach(&self.instance)?, Vec::new()).await?)
    }

    /// Returns once the daemon is welcome.
    pub async fn connect(
        &self,
        entrance: &Hub,
        running: Vec<Attempt>,
    ) -> Result<DaemonSocket, agenthub_sdk::Error> {
        let mut socket = DaemonSocket::connect(entrance, &self.token).await?;
        let agents = vec![self.agent.clone()];
        let hello = Hello { protocol: VERSION, agents, slots: self.slots, running, abilities: [].into() };
        socket.send(&DaemonFrame::Hello(hello)).await?;
        while !matches!(socket.receive().await?, Incoming::Frame(HubFrame::Welcome { .. })) {}
        Ok(socket)
    }
}

/// Registers a daemon for `agent` and connects it at `entrance`.
pub async fn connect(owner: &Owner, entrance: &Hub, agent: &Name, slots: u32) -> Result<DaemonSocket> {
    Ok(Login::register(owner, agent, slots).await?.connect(entrance, Vec::new()).await?)
}

/// Answers pings and nothing else.
pub async fn stay_idle(mut socket: DaemonSocket) -> Result<()> {
    loop {
        socket.receive().await.context("an idle daemon lost its connection")?;
    }
}

pub async fn serve(scene: Arc<Scene>, hub: Hub, mut socket: DaemonSocket) -> Result<()> {
    let mut unacknowledged = HashSet::new();
    loop {
        match socket.receive().await.context("a daemon lost its connection")? {
            Incoming::Frame(HubFrame::Run(run)) => {
                let is_new = unacknowledged.insert(Attempt { run: run.run.clone(), attempt: run.attempt });
                if is_new {
                    let finish = work(&scene, &hub, *run).await?;
                    socket.send(&DaemonFrame::Finish(finish)).await?;
                }
            }
            Incoming::Frame(HubFrame::Finished { run, attempt, accepted }) => {
                ensure!(accepted, "the hub refused the finish of {run}");
                unacknowledged.remove(&Attempt { run, attempt });
            }
            _ => {}
        }
    }
}

pub async fn work(scene: &Scene, hub: &Hub, mut run: Assignment) -> Result<Finish> {
    if run.more {
        run = RunClient::new(hub.clone(), run.token).fetch().await.context("cannot fetch a large run")?;
    }
    let messages = run.messages.iter().flatten();
    let cycles = messages.map(|message| scene.workload.cycle_of(message)).collect::<Result<Vec<_>>>()?;
    for &number in &cycles {
        scene.history().offered(number, Attempt { run: run.run.clone(), attempt: run.attempt });
    }
    Ok(Finish {
        text: Some(scene.workload.reply(&cycles)),
        resume: Some(run.run.to_string()),
        ..Finish::new(run.run, run.attempt, Outcome::Completed)
    })
}
