//! Any agent that speaks the Agent Client Protocol: one process a turn.
//!
//! ```text
//! presets     how each known agent is started safely
//! aside       the repository's own settings, out of the agent's sight
//! updates     what the agent reports
//! permission  what it asks for
//! ```

mod aside;
mod permission;
mod presets;
mod updates;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    EnvVariable, InitializeRequest, LoadSessionRequest, McpServer, McpServerStdio, NewSessionRequest,
    PromptRequest, PromptResponse, RequestPermissionRequest, SessionConfigOption,
    SessionConfigOptionCategory, SessionId, SessionModeState, SetSessionConfigOptionRequest,
    SetSessionModeRequest,
};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{
    Agent, Client, Error, ErrorCode, Lines, UntypedMessage, is_incoming_transport_closed, on_receive_request,
};
use futures_util::{sink, stream};
use serde_json::json;
use tokio::sync::mpsc;

pub use self::aside::put_back;
pub use self::presets::Preset;
use self::updates::Updates;
use super::transcript::Transcript;
use super::trouble::{Fault, Trouble};
use super::wire::{self, Dialogue, Ending, Wire};
use super::{TOOL_SERVER, TOOL_SERVER_VARIABLES, Turn};
use crate::error::Halt;

/// The modes in which known agents ask before they act.
const ASKING_MODES: [&str; 2] = ["default", "read-only"];
const QUEUED_REQUESTS: usize = 16;

pub async fn converse(transcript: &Transcript<'_>) -> Result<Ending, Halt> {
    let turn = transcript.turn;
    let Some(preset) = turn.config().preset else {
        return wire::run(transcript, &[], &[], Acp { prompt: transcript.prompt.clone() }).await;
    };
    let cannot_prepare = |error| Halt::local("spawn", "prepare the agent's settings", &error);
    let start = preset.start(turn).await.map_err(cannot_prepare)?;
    let env: Vec<_> = start.env.iter().map(|(name, value)| (*name, value.as_str())).collect();
    let session = turn.launcher.session;
    let talk = async {
        let mut prompt = transcript.prompt.clone();
        let hidden =
            aside::set_aside(session, turn.launcher.dir, preset.own_files()).map_err(cannot_prepare)?;
        if let Some((name, ours)) = &start.stand_in {
            aside::stand_in(session, &turn.launcher.dir.join(name), ours).map_err(cannot_prepare)?;
        }
        if !hidden.is_empty() && !turn.is_command() && !preset.reads_own_files_once() {
            let names = hidden.join(", ");
            prompt += &format!("\nThese are set aside until you finish, so ignore their absence: {names}\n");
        }
        wire::run(transcript, &start.args, &env, Acp { prompt }).await
    };
    let ending = talk.await;
    put_back(session)?;
    ending
}

struct Acp {
    prompt: String,
}

/// What the two halves of the dialogue know of each other.
#[derive(Default)]
struct Stage {
    plugin_is_ready: AtomicBool,
    /// Before this, updates replay an earlier conversation.
    is_prompted: AtomicBool,
}

impl Dialogue for Acp {
    /// Agents have saved their conversation by the time they answer, and some ignore a closed input.
    const FAREWELL: Duration = Duration::ZERO;

    async fn speak(self, wire: &mut Wire<'_>) -> Result<(), Trouble> {
        let (transcript, stage) = (wire.transcript, Stage::default());
        let (forward, mut forwarded) = mpsc::channel(1);
        let (ask, mut asked) = mpsc::channel(QUEUED_REQUESTS);
        let outgoing = sink::unfold(wire.outbox.clone(), async |outbox, line: String| {
            outbox.send(line);
            std::io::Result::Ok(outbox)
        });
        let incoming = stream::poll_fn(move |context| forwarded.poll_recv(context));
        let connection = Client
            .v1()
            .on_receive_request(
                async move |request: RequestPermissionRequest, responder: Responder<_>, _| {
                    ask.try_send((request, responder)).map_err(|_| Error::internal_error())
                },
                on_receive_request!(),
            )
            .connect_with(Lines::new(outgoing, incoming), async |agent| {
                Ok(self.prompt(&agent, transcript, &stage).await)
            });

        let mut updates = Updates::new(transcript);
        let listen = async {
            loop {
                let message = tokio::select! {
                    biased;
                    Some((request, responder)) = asked.recv() => {
                        let call = updates.note(&request.tool_call).await?;
                        permission::answer(wire, call, request, responder);
                        continue;
                    }
                    message = wire.next() => message,
                };
                let mut message = match message {
                    // The connection may still hold the answer. It ends once it has read everything.
                    Err(Trouble { cause: Fault::Crashed, .. }) => {
                        drop(forward);
                        return std::future::pending().await;
                    }
                    message => message?,
                };
                // The library's queues have no bounds, so notifications, which can flood, stay out of them.
                if message.get("id").is_some() {
                    let _ = forward.send(Ok(message.to_string())).await;
                    tokio::task::yield_now().await;
                } else if message["method"] == "_agenthub/ready" {
                    stage.plugin_is_ready.store(true, Relaxed);
                } else if stage.is_prompted.load(Relaxed) {
                    let params = message["params"].take();
                    updates.hear(wire::text(&message["method"]), params).await?;
                }
            }
        };
        let response = tokio::select! {
            biased;
            response = connection => response.map_err(|error| trouble(&error))?,
            trouble = listen => trouble,
        };
        updates.conclude(response)
    }
}

impl Acp {
    async fn prompt(
        self,
        agent: &ConnectionTo<Agent>,
        transcript: &Transcript<'_>,
        stage: &Stage,
    ) -> Result<PromptResponse, Trouble> {
        let (turn, preset) = (transcript.turn, transcript.turn.config().preset);
        let session = open(agent, transcript).await.map_err(|error| trouble(&error))?;
        if preset.is_some_and(Preset::has_plugin) && !stage.plugin_is_ready.load(Relaxed) {
            return Err(
                Fault::Unsupported.saying("It did not load the plugin that makes it ask for approvals.")
            );
        }
        transcript.begins(&session.id.0).await?;
        if preset.is_some_and(Preset::reads_own_files_once) {
            put_back(turn.launcher.session).map_err(|_| Fault::Disk.saying(""))?;
        }
        let prompt = async {
            configure(agent, turn, &session).await?;
            stage.is_prompted.store(true, Relaxed);
            // As plain text, in which no agent expands `@path`.
            agent
                .send_request(PromptRequest::new(session.id.clone(), vec![self.prompt.into()]))
                .block_task()
                .await
        };
        prompt.await.map_err(|error| trouble(&error))
    }
}

struct Session {
    id: SessionId,
    modes: Option<SessionModeState>,
    options: Option<Vec<SessionConfigOption>>,
}

async fn open(agent: &ConnectionTo<Agent>, transcript: &Transcript<'_>) -> Result<Session, Error> {
    let launcher = &transcript.turn.launcher;
    let greeting = agent.send_request(InitializeRequest::new(ProtocolVersion::V1)).block_task().await?;
    let worktree = launcher.session.worktree.to_string_lossy();
    let values = [launcher.relay_url, launcher.relay.token().expose(), &worktree];
    let env =
        TOOL_SERVER_VARIABLES.into_iter().zip(values).map(|(name, value)| EnvVariable::new(name, value));
    let server = McpServerStdio::new(TOOL_SERVER, TOOL_SERVER).args(vec!["mcp".into()]).env(env.collect());
    // Gemini CLI has it in its settings, where it can be given a timeout.
    let preset = transcript.turn.config().preset;
    let servers = if preset == Some(Preset::Gemini) { vec![] } else { vec![McpServer::Stdio(server)] };
    // Claude Code's adapter would run the repository's hooks and expand `@path`. Other agents ignore this.
    let options = json!({"settingSources": [], "strictMcpConfig": true, "verbatimPrompts": true});
    let meta = serde_json::Map::from_iter([("claudeCode".to_owned(), json!({"options": options}))]);

    let Some(handle) = &transcript.resume else {
        let request = NewSessionRequest::new(launcher.dir).mcp_servers(servers).meta(meta);
        let new = agent.send_request(request).block_task().await?;
        return Ok(Session { id: new.session_id, modes: new.modes, options: new.config_options });
    };
    let cannot_load = || Error::internal_error().data("it cannot load the conversation");
    if !greeting.agent_capabilities.load_session {
        return Err(cannot_load());
    }
    let request = LoadSessionRequest::new(handle.clone(), launcher.dir).mcp_servers(servers).meta(meta);
    let loaded = agent.send_request(request).block_task().await?;
    // Hermes answers with nothing, and no error, for a conversation that it does not have.
    if preset == Some(Preset::Hermes) && loaded.modes.is_none() {
        return Err(cannot_load());
    }
    Ok(Session { id: SessionId::new(handle.clone()), modes: loaded.modes, options: loaded.config_options })
}

async fn configure(agent: &ConnectionTo<Agent>, turn: &Turn<'_>, session: &Session) -> Result<(), Error> {
    if let Some(modes) = &session.modes
        && let Some(asking) = modes.available_modes.iter().find(|mode| ASKING_MODES.contains(&&*mode.id.0))
        && asking.id != modes.current_mode_id
    {
        agent
            .send_request(SetSessionModeRequest::new(session.id.clone(), asking.id.clone()))
            .block_task()
            .await?;
    }
    let Some(model) = turn.config().model.as_deref() else { return Ok(()) };
    let mut options = session.options.iter().flatten();
    if let Some(option) = options.find(|it| it.category == Some(SessionConfigOptionCategory::Model)) {
        let request = SetSessionConfigOptionRequest::new(session.id.clone(), option.id.clone(), model);
        agent.send_request(request).block_task().await?;
    } else if turn.config().preset.is_none() {
        let request =
            UntypedMessage::new("session/set_model", json!({"sessionId": session.id, "modelId": model}))?;
        agent.send_request(request).block_task().await?;
    }
    Ok(())
}

fn trouble(error: &Error) -> Trouble {
    let details = format!("{} {}", error.message, error.data.clone().unwrap_or_default());
    match error.code {
        _ if is_incoming_transport_closed(error) => Fault::Crashed,
        ErrorCode::AUTH_REQUIRED => Fault::LoggedOut,
        // Gemini CLI passes on the model's HTTP status.
        code => Fault::of(i32::from(code).try_into().ok(), &details),
    }
    .saying(details)
}
