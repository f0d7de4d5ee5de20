"""call.py sync|async METHOD FIELDS OPTIONS: makes one call, and prints its answer or its error."""

import asyncio
import json
import os
import sys

from agenthub import AgentHub, AgentHubError, AsyncAgentHub

style, method, fields, options = sys.argv[1:]
client = AgentHub if style == "sync" else AsyncAgentHub
hub = client(os.environ["AGENTHUB_URL"], os.environ["AGENTHUB_SECRET"], **json.loads(options))
try:
    result = getattr(hub, method)(**json.loads(fields))
    print(json.dumps(result if style == "sync" else asyncio.run(result)))
except AgentHubError as error:
    print(json.dumps({"error": type(error).__name__, **vars(error)}))
