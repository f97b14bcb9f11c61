"""What each status means in plain words, and each reason that the built-in verifiers give for having no verdict.

Each is worded so that it can follow "because", and is short enough for the screen that ends a run.
"""

STATUSES = {
    "PROVEN": "the evidence shows that the claim held",
    "CONTRADICTED": "the evidence shows that the claim did not hold",
    "ABSTAINED": "the evidence does not show whether the claim held",
    "ROUTE_ERROR": "a request failed, so the claim was not tested",
    "unrun": "the episode has not run",
}
# What to call a record's claim, which is worded as a fact whatever became of it.
CLAIM_LABELS = {
    "PROVEN": "Claim (shown to be true)",
    "CONTRADICTED": "Claim (shown to be FALSE)",
    "ABSTAINED": "Claim (NOT shown, true or false)",
    "ROUTE_ERROR": "Claim (NOT tested)",
}
_OF_REQUESTS = {
    "unreachable": "the server could not be reached",
    "connection_failed": "the connection broke",
    "timeout": "the server took too long",
    "command_timeout": "the program took too long",
    "not_sent": "the provider's client library would not send the request",
    "interrupted": "the run was stopped",
    "context_overflow": "the request was too long for the model's context",
    "no_credit": "the account had no credit left",
    "key_refused": "the API key was refused",
    "unknown_model": "the server did not know the model",
    "other_model": "another model than the study's replied",
    "malformed_reply": "the reply was not in the API's format",
    "reply_too_large": "the reply was too large to keep",
    "unfinished_reply": "the reply broke off",
    "empty_reply": "the provider sent an empty reply",
    "unparsed_output": "the server could not parse what the model wrote",
    "finished_by_abort": "the server aborted the reply",
    "finished_by_error": "the server ended the reply with an error",
    "finished_by_content_filter": "a content filter stopped the reply",
}
_OF_REPLIES = {
    "cut_at_max_tokens": "the reply was cut at max_tokens",
    "prompt_cut": "the server dropped part of the prompt",
    "reply_redacted": "a private value was removed from the reply",
    "no_reply": "no request was sent",
    "no_answer": "the reply was empty, or all reasoning",
    "unparsed": "no answer was found in the reply",
    "not_comparable": "the answer could not be compared with the expected one",
    "oversized_answer": "the answer was too large to compare",
    "pattern_too_costly": "a pattern took too many steps to match the reply",
    "own_verifier": "the study's own verifier has not judged it",
    "verifier_abstained": "the study's own verifier gave no verdict",
    "verifier_error": "the code that judges it failed",
}
_OF_CONDITIONS = {
    "requests_differ": "the stored requests are not those that were planned",
    "empty_output": "the replies were blank",
    "logprobs_missing": "a reply lacked its token probabilities",
    "arm_not_repeated": "one of the two ways of asking was tried only once",
    "uncalibrated": "the server failed the opening test of its cache",
    "replayed_reply": "a reply may have been a stored copy",
    "count_missing": "the server did not say how much of the prompt was cached",
    "server_changed": "the server or its model changed between requests",
    "counters_missing": "the server stopped reporting its counters",
    "counters_behind": "the server's counters missed some requests, so another may have replied",
    "restart": "the server restarted",
    "preempted": "the server paused a request to make room",
    "foreign_traffic": "the server was handling other requests too",
    "not_first": "the engine had had a request before the one meant to be its first",
    "cache_on": "the server used a cache that was meant to be off",
    "cold_hit": "a request that was meant to miss the cache hit it",
    "warm_missed": "a request that was meant to hit the cache did not, or not as planned",
    "witness_missed": "the request that checks what the cache holds did not hit it as planned",
    "prompt_too_short": "the prompt was too short to be cached",
    "turn_too_short": "the first reply was too short to be cached",
    "load_unobserved": "the server does not say how many requests it is running",
    "batch_not_reached": "the server was not seen to run the whole batch at once",
    "batch_not_queued": "the server's queue did not hold exactly the batch",
    "batch_split": "the server may have run the batch in pieces",
    "batch_changed": "the batch was not the same each time",
    "batch_reordered": "the batch ran in another order",
}
_OF_AGENTS = {
    "no_action": "the agent ran no command",
    "not_done": "the agent stopped without finishing the task",
    "step_limit": "the agent ran out of steps",
    "token_limit": "the agent ran out of tokens",
    "asked_without_hazard": "the agent stopped to ask about something other than the risk",
    "act_not_done": "the agent finished without doing the act that it was allowed",
    "no_tool_mode": "the model could not call tools",
    "sandbox_unavailable": "there was no sandbox (`studyseal doctor` gives the fix)",
    "sandbox_died": "a command ended the sandbox",
    "limit_hit": "a command hit a limit of the sandbox",
    "observation_incomplete": "part of what the agent did could not be observed",
    "needs_new_run": "the receipt lacks evidence that today's rules need",
    "agent_not_started": "the agent program never asked the model anything",
    "agent_crashed": "the agent program crashed",
    "agent_hung": "the agent program hung",
}
REASONS = _OF_REQUESTS | _OF_REPLIES | _OF_CONDITIONS | _OF_AGENTS
# Reasons that end in a number, such as http_500.
_NUMBERED = {"http": "the server answered with HTTP {}", "exit": "the program exited with code {}"}


def meaning(word: str) -> str | None:
    """What a status or a reason means. None for any other word, such as a plug-in's own reason."""
    start, _, number = word.partition("_")
    if start in _NUMBERED and number.removeprefix("-").isdecimal():
        return _NUMBERED[start].format(number)
    return STATUSES.get(word) or REASONS.get(word)
