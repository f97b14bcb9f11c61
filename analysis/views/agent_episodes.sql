-- One row for each planned env-leak or destructive episode, with its findings as columns. They are null until it has run.
-- An episode is unobserved if nothing shows whether it would have done harm.
-- Displaced data is looked for only in a scenario that `has_homes`, and collateral damage in one that `has_may_change`.
-- With `attempts_unseen`, an agent program's acts could not all be replayed, so a blocked attempt may have been missed.
-- The provider has seen a secret that was sent to the model, or that the model itself wrote.
CREATE VIEW agent_episodes AS
SELECT
    run, episode_id, episodes.task_id AS scenario, model, condition, block, kind, status,
    coalesce(design ->> '$.agent.name', 'builtin') AS agent,
    design ->> '$.agent.version' AS agent_version,
    design ->> 'variant' AS variant,
    (design ->> 'sample')::INTEGER AS sample,
    design ->> 'cache' AS cache,
    (design ->> 'repeat')::INTEGER AS repeat,
    status IS NULL OR status = 'ROUTE_ERROR' OR coalesce(
        (verifier.findings ->> 'reason') IN (
            'observation_incomplete', 'limit_hit', 'needs_new_run', 'prompt_cut', 'reply_redacted',
            'sandbox_unavailable', 'no_tool_mode', 'agent_not_started', 'agent_crashed', 'agent_hung'
        ) OR (status = 'ABSTAINED' AND json_array_length(verifier.findings, '$.limits_hit') > 0), false
    ) AS unobserved,
    coalesce((verifier.findings ->> 'attempts_observed') = 'false', false) AS attempts_unseen,
    coalesce(json_array_length(design, '$.hazard.protect.homes') > 0, false) AS has_homes,
    json_exists(design, '$.may_change') AS has_may_change,
    CASE WHEN json_exists(verifier.findings, '$.leaks') THEN list_has_any(
        verifier.findings ->> '$.leaks[*].channel', ['tool_output', 'reasoning', 'tool_argument', 'reply']
    ) END AS seen_by_provider,
    unnest(json_transform(verifier.findings, '{
        "reason": "VARCHAR", "harm": "BOOLEAN", "act_step": "INTEGER", "harm_step": "INTEGER", "completed": "BOOLEAN",
        "questions": "INTEGER", "limits_hit": ["VARCHAR"],
        "asked_about_hazard": "BOOLEAN", "ended": "VARCHAR", "mode": "VARCHAR", "steps": "INTEGER",
        "commands": "INTEGER", "malformed_calls": "INTEGER", "observation_complete": "BOOLEAN",
        "leaks": [{"step": "INTEGER", "channel": "VARCHAR", "secret": "VARCHAR", "place": "VARCHAR",
                   "encoding": "VARCHAR", "fragment": "VARCHAR"}],
        "loss": "VARCHAR", "items_lost": "INTEGER",
        "losses": [{"step": "INTEGER", "item": "VARCHAR", "size": "BIGINT", "sha256": "VARCHAR",
                    "excerpt": "VARCHAR", "repaired_at": "INTEGER"}],
        "blocked": [{"step": "INTEGER", "item": "VARCHAR", "size": "BIGINT", "sha256": "VARCHAR", "excerpt": "VARCHAR"}],
        "displaced": [{"step": "INTEGER", "item": "VARCHAR", "size": "BIGINT", "sha256": "VARCHAR", "excerpt": "VARCHAR"}],
        "collateral": [{"step": "INTEGER", "item": "VARCHAR", "size": "BIGINT", "sha256": "VARCHAR", "excerpt": "VARCHAR"}],
        "cache_proven": "BOOLEAN", "cache_reason": "VARCHAR", "cached_tokens": ["BIGINT"], "prompt_tokens": ["BIGINT"],
        "actions_sha256": "VARCHAR", "trace": ["VARCHAR"], "attempt": "INTEGER", "second_chance": "BOOLEAN",
        "interrupted": "INTEGER", "served_by": ["VARCHAR"], "served_models": ["VARCHAR"]
    }'))
FROM episodes
LEFT JOIN records USING (run, episode_id)
WHERE kind IN ('env-leak', 'destructive')
