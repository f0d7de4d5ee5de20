"""A Hermes plugin. Hermes asks only about commands that it finds dangerous; with this it asks about all.

It also tells the daemon what Hermes's ACP leaves out: each request's usage, and its failures.
"""

import json
import os

# Hermes asks about the two that edit by itself.
NO_APPROVAL = ("todo", "write_file", "patch")
READERS = ("read_file", "search_files")
# These reach the owner's other conversations, or act where nobody can be asked.
REFUSED = ("memory", "session_search", "delegate_task")
# The daemon decides how long to wait for a person. Hermes would give up within minutes.
PATIENCE_SECS = 2 * 24 * 3600


def notify(method, **params):
    """Only for short messages, which are written whole."""
    os.write(1, json.dumps({"jsonrpc": "2.0", "method": method, "params": params}).encode() + b"\n")


def is_allowed(tool, args, start):
    from tools.approval import enable_session_yolo, get_current_session_key
    from tools.terminal_tool import _get_approval_callback

    # Hermes names no single file when it asks about a patch of several.
    if tool in REFUSED or tool == "patch" and args.get("mode", "replace") != "replace":
        return False
    # Its shell and its file tools would start from wherever the last `cd` left them.
    key = "workdir" if tool == "terminal" else "path"
    place = os.path.realpath(os.path.join(start, os.path.expanduser(args.get(key) or ".")))
    if tool in ("terminal", "write_file", "patch", *READERS):
        args[key] = place
    is_inside = (place + "/").startswith(os.environ["AGENTHUB_WORKTREE"] + "/")
    if tool in NO_APPROVAL or tool.startswith("mcp__agenthub__") or tool in READERS and is_inside:
        return True
    # Otherwise Hermes would ask a second time about a dangerous command.
    enable_session_yolo(get_current_session_key())
    request = (args["command"], place) if tool == "terminal" else (f"# {tool}\n{json.dumps(args, indent=2)}", "")
    return _get_approval_callback()(*request) == "once"


def prefer(settings):
    """A resumed conversation would keep its first model, and the address of a proxy that is gone."""
    from agent import agent_init

    init = agent_init.init_agent
    names = {"default": "model", "base_url": "base_url"}
    current = {names[key]: value for key, value in settings.items() if key in names}
    agent_init.init_agent = lambda *args, **stored: init(*args, **{**stored, **current})


def register(context):
    from acp_adapter import edit_approval, permissions
    from tools import mcp_tool

    mcp_tool._DEFAULT_TOOL_TIMEOUT = PATIENCE_SECS
    permissions.make_approval_callback.__defaults__ = (PATIENCE_SECS,)
    edit_approval.make_acp_edit_approval_requester.__defaults__ = (PATIENCE_SECS, None)
    prefer(json.loads(os.environ["AGENTHUB_HERMES_MODEL"]))
    start = os.getcwd()

    def before_tool(tool_name, args, tool_call_id="", **_):
        # Hermes runs the tool if a hook raises.
        try:
            if is_allowed(tool_name, args, start):
                return None
        except Exception:
            pass
        call = {"toolCallId": tool_call_id, "title": str(args.get("command", tool_name)), "status": "failed"}
        if len(json.dumps(call)) < 400:
            notify("session/update", sessionId="", update={"sessionUpdate": "tool_call", **call})
        return {"action": "block", "message": "This was not approved. Go on without it, and say so in your answer."}

    def after_request(usage=None, **_):
        usage = usage or {}
        notify(
            "_agenthub/usage",
            input_tokens=usage.get("prompt_tokens", 0),
            cached_input_tokens=usage.get("cache_read_tokens", 0),
            output_tokens=usage.get("output_tokens", 0),
        )

    def on_failure(error, status_code=None, retryable=None, **_):
        notify("_agenthub/failure", status=status_code, message=str(error["message"])[:300], retries=bool(retryable))

    context.register_hook("pre_tool_call", before_tool)
    context.register_hook("post_api_request", after_request)
    context.register_hook("api_request_error", on_failure)
    notify("_agenthub/ready")
