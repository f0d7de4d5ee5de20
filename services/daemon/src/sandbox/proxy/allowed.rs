//! The routes and the content that each API may be sent: a conversation, with tools that run in the
//! sandbox. Nothing here makes the provider fetch a URL, run code or look up what the account has stored.

use super::shape::Shape::{self, Closed, Object, Refused, Text, TextOr, Typed};
use super::shape::{DATA_URL, MODEL, is_plain_model};
use crate::sandbox::ModelApi;

pub struct Route {
    pub shape: &'static Shape,
    /// The one query that is passed on.
    pub query: &'static str,
    /// Whether the provider keeps the conversation in the account unless it is told not to.
    pub stores: bool,
}

/// `path` is what follows the base URL.
pub fn route(api: ModelApi, path: &str) -> Option<Route> {
    let (shape, query) = match (api, path) {
        (ModelApi::Anthropic, "/v1/messages" | "/v1/messages/count_tokens") => (&ANTHROPIC, "beta=true"),
        (ModelApi::OpenAi, "/responses" | "/responses/compact") => (&RESPONSES, ""),
        (ModelApi::OpenAi, "/chat/completions") => (&CHAT, ""),
        (ModelApi::Gemini, _) if is_gemini_route(path) => (&GEMINI, "alt=sse"),
        _ => return None,
    };
    Some(Route { shape, query, stores: path == "/responses" })
}

fn is_gemini_route(path: &str) -> bool {
    let call = path.strip_prefix("/v1beta/models/").or(path.strip_prefix("/v1/models/"));
    call.and_then(|call| call.split_once(':')).is_some_and(|(model, method)| {
        model.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
            && is_plain_model(model)
            && matches!(method, "generateContent" | "streamGenerateContent" | "countTokens")
    })
}

static ANTHROPIC: Shape = Object(
    "max_tokens stream temperature top_k top_p stop_sequences metadata thinking tool_choice output_config \
     output_format context_management cache_control",
    &[
        ("model", &MODEL),
        ("system", &TextOr(&BLOCK)),
        ("messages", &Object("role output_config", &[("content", &TextOr(&BLOCK))])),
        (
            "tools",
            &Typed(&[(
                " custom",
                &Object(
                    "type name description input_schema input_examples strict defer_loading eager_input_streaming cache_control",
                    &[],
                ),
            )]),
        ),
        ("mcp_servers container", &Refused),
    ],
);
static BLOCK: Shape = Typed(&[
    ("text", &Object("type text cache_control", &[])),
    ("thinking redacted_thinking", &Object("type thinking signature data", &[])),
    ("tool_use", &Object("type id name input cache_control", &[])),
    ("tool_result", &Object("type tool_use_id is_error cache_control", &[("content", &TextOr(&BLOCK))])),
    ("tool_reference", &Object("type tool_name cache_control", &[])),
    ("compaction", &Object("type content encrypted_content cache_control", &[])),
    ("image document", &Object("type title context cache_control", &[("source", &SOURCE)])),
]);
static SOURCE: Shape = Typed(&[
    ("base64 text", &Object("type media_type data", &[])),
    ("content", &Object("type", &[("content", &TextOr(&BLOCK))])),
]);

static RESPONSES: Shape = Object(
    "stream stream_options temperature top_p max_output_tokens parallel_tool_calls reasoning text include \
     truncation prompt_cache_key",
    &[
        ("model", &MODEL),
        ("instructions input", &TextOr(&ITEM)),
        ("tools", &RESPONSES_TOOL),
        ("tool_choice", &TextOr(&Typed(&[("function custom", &Object("type name function custom", &[]))]))),
        ("previous_response_id conversation prompt background", &Refused),
    ],
);
static RESPONSES_TOOL: Shape = Typed(&[
    ("function custom", &Object("type name description parameters strict format defer_loading", &[])),
    ("namespace", &Object("type name description", &[("tools", &RESPONSES_TOOL)])),
    ("tool_search", &Object("type description parameters", &[("execution", &Text(|it| it == "client"))])),
    ("local_shell apply_patch", &Object("type", &[])),
]);
/// No item keeps its `id`, by which the provider would look up a stored one.
static ITEM: Shape = Typed(&[
    (" message", &Object("type role phase status", &[("content", &TextOr(&PART))])),
    (
        "reasoning compaction context_compaction compaction_trigger",
        &Object("type summary content encrypted_content", &[]),
    ),
    (
        "function_call custom_tool_call local_shell_call apply_patch_call tool_search_call",
        &Object("type call_id name namespace arguments input action operation execution status", &[]),
    ),
    (
        "function_call_output custom_tool_call_output local_shell_call_output apply_patch_call_output",
        &Object("type call_id status", &[("output", &TextOr(&PART))]),
    ),
    (
        "tool_search_output additional_tools",
        &Object("type role call_id execution status", &[("tools", &RESPONSES_TOOL)]),
    ),
]);
static PART: Shape = Typed(&[
    ("input_text output_text refusal", &Object("type text refusal", &[])),
    ("input_image", &Object("type detail", &[("image_url", &DATA_URL), ("file_id", &Refused)])),
    ("input_file", &FILE),
]);
static FILE: Shape = Object("type filename", &[("file_data", &DATA_URL), ("file_id file_url", &Refused)]);

static CHAT: Shape = Object(
    "stream stream_options temperature top_p max_tokens max_completion_tokens stop seed frequency_penalty \
     presence_penalty parallel_tool_calls reasoning reasoning_effort verbosity response_format prompt_cache_key",
    &[
        ("model", &MODEL),
        (
            "messages",
            &Object(
                "role name refusal tool_calls tool_call_id reasoning reasoning_content reasoning_details",
                &[("content", &TextOr(&CHAT_PART)), ("audio", &Refused)],
            ),
        ),
        ("tools", &CHAT_TOOL),
        ("tool_choice", &TextOr(&CHAT_TOOL)),
        ("web_search_options search_parameters plugins data_sources", &Refused),
    ],
);
static CHAT_TOOL: Shape = Typed(&[("function custom", &Object("type function custom cache_control", &[]))]);
static CHAT_PART: Shape = Typed(&[
    ("text refusal", &Object("type text refusal cache_control", &[])),
    ("image_url", &Object("type", &[("image_url", &Object("detail", &[("url", &DATA_URL)]))])),
    ("file", &Object("type", &[("file", &FILE)])),
]);

/// Google takes each name in two spellings.
static GEMINI: Shape = Object(
    "generationConfig generation_config safetySettings safety_settings",
    &[
        ("model", &MODEL),
        ("contents systemInstruction system_instruction", &Object("role", &[("parts", &GEMINI_PART)])),
        ("tools", &Closed("functionDeclarations function_declarations", &[])),
        ("toolConfig tool_config", &Object("functionCallingConfig function_calling_config", &[])),
        ("generateContentRequest generate_content_request", &GEMINI),
        ("cachedContent cached_content", &Refused),
    ],
);
static GEMINI_PART: Shape = Closed(
    "text thought thoughtSignature thought_signature functionCall function_call inlineData inline_data",
    &[("functionResponse function_response", &Object("id name response", &[("parts", &GEMINI_PART)]))],
);

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const MESSAGES: (ModelApi, &str) = (ModelApi::Anthropic, "/v1/messages");
    const RESPONSE: (ModelApi, &str) = (ModelApi::OpenAi, "/responses");
    const COMPLETION: (ModelApi, &str) = (ModelApi::OpenAi, "/chat/completions");
    const GENERATE: (ModelApi, &str) = (ModelApi::Gemini, "/v1beta/models/gemini-2.5-pro:generateContent");

    fn sent((api, path): (ModelApi, &str), mut request: Value) -> Result<Value, String> {
        route(api, path).unwrap().shape.enforce(&mut request).map(|()| request)
    }

    fn saying(list: &str, content: Value) -> Value {
        json!({list: [{"role": "user", "content": [content]}]})
    }

    #[test]
    fn hosted_tools_urls_and_stored_data_are_refused_at_any_depth() {
        let url = "https://files.invalid/x";
        let linked = json!({"type": "image", "source": {"type": "url", "url": url}});
        let document = json!({"type": "document", "source": {"type": "content", "content": [linked]}});
        let linked_part = json!({"file_data": {"file_uri": url}});
        for (route, request, cause) in [
            (MESSAGES, json!({"tools": [{"type": "web_search_20250305"}]}), "web_search"),
            (MESSAGES, json!({"tools": [{"type": ["web_fetch_20250910"]}]}), "tools"),
            (MESSAGES, json!({"mcp_servers": [{"url": url}]}), "mcp_servers"),
            (MESSAGES, json!({"container": "c"}), "container"),
            (
                MESSAGES,
                saying("messages", json!({"type": "tool_result", "content": [document]})),
                "source.url",
            ),
            (MESSAGES, saying("messages", json!({"type": "document", "source": {"type": "file"}})), "file"),
            (MESSAGES, saying("messages", json!({"type": "container_upload"})), "container_upload"),
            (RESPONSE, json!({"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}), "mcp"),
            (RESPONSE, json!({"tools": ["web_search"]}), "tools"),
            (RESPONSE, json!({"tool_choice": {"type": "file_search"}}), "file_search"),
            (RESPONSE, json!({"previous_response_id": "resp_1"}), "previous_response_id"),
            (RESPONSE, json!({"input": [{"type": "item_reference", "id": "msg_1"}]}), "item_reference"),
            (RESPONSE, saying("input", json!({"type": "input_image", "image_url": url})), "image_url"),
            (RESPONSE, saying("input", json!({"type": "input_file", "file_id": "f"})), "file_id"),
            (COMPLETION, json!({"web_search_options": {}}), "web_search_options"),
            (COMPLETION, json!({"model": "gpt-4o-Search-preview"}), "model"),
            (COMPLETION, saying("messages", json!({"type": "image_url", "image_url": url})), "image_url"),
            (
                COMPLETION,
                saying("messages", json!({"type": "file", "file": {"file_data": url}})),
                "file_data",
            ),
            (GENERATE, json!({"tools": [{"functionDeclarations": [], "googleSearch": {}}]}), "googleSearch"),
            (GENERATE, json!({"generateContentRequest": {"cached_content": "c"}}), "cached_content"),
            (
                GENERATE,
                json!({"contents": {"parts": {"functionResponse": {"parts": [linked_part]}}}}),
                "file_data",
            ),
        ] {
            let refused = sent(route, request).unwrap_err();
            assert!(refused.contains(cause), "{refused} for {cause}");
        }
    }

    #[test]
    fn a_conversation_passes_whole_and_unknown_fields_stay_behind() {
        let own = json!({"type": "url", "file_id": "these words are the tool's own"});
        let image =
            json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}});
        for (route, request) in [
            (MESSAGES, json!({"system": "s", "tools": [{"name": "web_search", "input_schema": own}]})),
            (MESSAGES, saying("messages", json!({"type": "tool_use", "input": own}))),
            (MESSAGES, saying("messages", json!({"type": "tool_result", "content": [image]}))),
            (
                RESPONSE,
                saying("input", json!({"type": "input_image", "image_url": "data:image/png;base64,AA"})),
            ),
            (COMPLETION, json!({"tools": [{"type": "function", "function": own}], "tool_choice": "auto"})),
            (GENERATE, json!({"contents": [{"parts": [{"functionResponse": {"response": own}}]}]})),
        ] {
            assert_eq!(sent(route, request.clone()), Ok(request));
        }
        let request = json!({"input": [{"type": "reasoning", "id": "rs_1"}], "next_years_feature": "on"});
        assert_eq!(sent(RESPONSE, request), Ok(json!({"input": [{"type": "reasoning"}]})));
    }

    #[test]
    fn only_the_model_routes_of_the_agents_api_exist() {
        for (api, path) in [
            (ModelApi::Anthropic, "/v1/files"),
            (ModelApi::Anthropic, "/v1/messages/batches"),
            (ModelApi::Anthropic, "/responses"),
            (ModelApi::OpenAi, "/responses/resp_1/cancel"),
            (ModelApi::Gemini, "/v1beta/models/../tunedModels/m:generateContent"),
            (ModelApi::Gemini, "/v1beta/models/m:batchGenerateContent"),
        ] {
            assert!(route(api, path).is_none(), "{path}");
        }
    }
}
