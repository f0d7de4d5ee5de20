"""Stand-ins for platforms that cannot be installed. Each is checked with its official client where there is one."""

import os
from importlib import import_module

KINDS = os.environ.get("AGENTHUB_TEST_KINDS", "mattermost github slack linear discourse zulip feishu").split()


def of(kind):
    return import_module(f"standins.{kind}").StandIn
