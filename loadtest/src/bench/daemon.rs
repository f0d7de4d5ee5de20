//! A daemon whose agent answers at once.

use std::collections::HashSet;
use std::sync::Arc;

use agenthub_protocol::VERSION;
use agenthub_protocol::frame::{Assignment, Attempt, DaemonFrame, Finish, Hello, HubFrame, Outcome};
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::DaemonSpec;
use agenthub_sdk::{DaemonSocket, Hub, Incoming, Owner, RunClient};
use anyhow::{Context, Result, ensure};

use super::scene::Scene;

/// Registers a daemon for `agent` and connects it at `entrance`. Returns once it is welcome.
pub async fn connect(owner: &Owner, entrance: &Hub, agent: &Name, slots: u32) -> Result<DaemonSocket> {
    let daemon = owner.put_daemon(agent, &DaemonSpec { agents: [agent.clone()].into() }).await?;
    let token = daemon.token.context("the new daemon has no token")?;
    let mut socket = DaemonSocket::connect(entrance, &token).await?;
    let hello = Hello {
        protocol: VERSION,
        agents: vec![agent.clone()],
        slots,
        running: Vec::new(),
        abilities: [].into(),
    };
    socket.send(&DaemonFrame::Hello(hello)).await?;
    while !matches!(socket.receive().await?, Incoming::Frame(HubFrame::Welcome { .. })) {}
    Ok(socket)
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

async fn work(scene: &Scene, hub: &Hub, mut run: Assignment) -> Result<Finish> {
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
