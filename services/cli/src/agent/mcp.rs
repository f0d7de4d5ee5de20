//! `agenthub mcp`: the tools, for an agent that speaks the Model Context Protocol.

use std::path::PathBuf;

use agenthub_protocol::action::File;
use agenthub_sdk::RunClient;
use anyhow::{Result, bail};
use clap::{Arg, Subcommand};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, JsonObject,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool as Offer, object,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};

use super::tools::{self, Output, Reach, Tool};
use crate::environment::{WORKTREE, variable};

/// The image types that the models' APIs take. They refuse a whole request for any other.
const IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// Keeps the names of a platform's own actions apart from ours.
const PLATFORM_PREFIX: &str = "platform_";

struct Server {
    client: RunClient,
    reach: Reach,
    offered: Vec<Offer>,
}

pub async fn serve(client: RunClient) -> Result<()> {
    let root = variable(WORKTREE).map_or_else(|| PathBuf::from("."), PathBuf::from).canonicalize()?;
    let server = Server { offered: offered(&client).await?, client, reach: Reach::Within(root) };
    server.serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(())
}

/// The tools that work on this run's platform.
pub async fn offered(client: &RunClient) -> Result<Vec<Offer>> {
    let run = client.fetch().await?;
    let verbs = Tool::augment_subcommands(clap::Command::default());
    let ours = verbs.get_subcommands().filter(|verb| tools::is_offered(verb.get_name(), &run));
    let platforms = run.custom_actions.iter().map(|(name, action)| {
        Offer::new(
            format!("{PLATFORM_PREFIX}{name}"),
            action.description.clone(),
            object(action.schema.clone()),
        )
    });
    Ok(ours.map(offer).chain(platforms).collect())
}

fn offer(verb: &clap::Command) -> Offer {
    let property = |arg: &Arg| {
        let mut schema = json!({"type": "string", "description": arg.get_help().map(ToString::to_string)});
        let words: Vec<_> = arg.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
        if !words.is_empty() {
            schema["enum"] = words.into();
        }
        (arg.get_id().to_string(), schema)
    };
    let properties: JsonObject = verb.get_arguments().map(property).collect();
    let required = verb.get_arguments().filter(|arg| arg.is_required_set()).map(|arg| arg.get_id().as_str());
    let schema = json!({"type": "object", "properties": properties, "required": Value::from_iter(required)});
    let about = verb.get_about().map(ToString::to_string).unwrap_or_default();
    Offer::new(verb.get_name().to_owned(), about.replace("As an agent: ", ""), object(schema))
}

impl Server {
    async fn call(&self, request: CallToolRequestParams) -> Result<ContentBlock> {
        let arguments = Value::from(request.arguments.unwrap_or_default());
        let tool = match request.name.strip_prefix(PLATFORM_PREFIX) {
            Some(name) => Tool::Act { name: name.parse()?, input: arguments.to_string() },
            None => serde_json::from_value(json!({request.name: arguments}))?,
        };
        Ok(match tool.call(&self.client, &self.reach).await? {
            Output::Done(_, words) => ContentBlock::text(words),
            Output::Document(document) => ContentBlock::text(document.to_string()),
            Output::File(File { media_type, data, .. }) if IMAGES.contains(&&*media_type) => {
                ContentBlock::image(data.base64(), media_type)
            }
            Output::File(file) => match String::from_utf8(file.data.0) {
                Ok(text) => ContentBlock::text(text),
                Err(_) => {
                    bail!("this is neither text nor an image. Save it with `agenthub attachment NAME >FILE`")
                }
            },
        })
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("agenthub", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.offered.clone()))
    }

    /// A failure is a result, so that the model reads it. A call that is cancelled stops waiting, and
    /// so collects no answer that its agent would never see.
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let result = match context.ct.run_until_cancelled(self.call(request)).await {
            Some(Ok(content)) => CallToolResult::success(vec![content]),
            Some(Err(error)) => CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]),
            None => CallToolResult::error(Vec::new()),
        };
        Ok(result.into())
    }
}
