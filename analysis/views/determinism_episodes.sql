-- One row for each planned determinism episode, with its findings as columns. They are null until it has run.
-- An episode is `whole` if one attempt got all its replies, and `scored` if its conditions were proven too.
-- A failed attempt is final if it has forked, and is made again if not. Counting only the second would make rates lean
-- low, so neither is `whole`.
-- A proven, greedy fork is a `likely_bug` if a side preferred its token by over 10 times the drift, and by over 0.5 nats, which
-- bfloat16's rounding of a logit can reach. The drift is the episode's own, or its group's median if that is larger.
CREATE VIEW determinism_episodes AS
SELECT
    *,
    complete AND NOT second_chance AS whole,
    proven AND NOT second_chance AS scored,
    proven AND greedy AND list_max(margins) > greatest(
        0.5, 10 * drift, 10 * median(drift) OVER (PARTITION BY run, model, condition, block, contrast)
    ) AS likely_bug
FROM (
    SELECT
        run, episode_id, episodes.task_id, model, condition, block,
        design ->> 'title' AS contrast,
        status,
        design ->> 'contrast' AS contrast_kind,
        [CASE WHEN prefix_caching THEN name ELSE replace(name, 'warm', 'uncached') END
         FOR name IN (design -> 'compares')::VARCHAR[]] AS compares,
        md5(request ->> 'messages') AS prompt_digest,
        (request ->> 'max_tokens')::INTEGER AS max_tokens,
        (request ->> 'temperature')::DOUBLE = 0 AS greedy,
        (design -> 'sequence')::VARCHAR[] AS sequence,
        (design ->> 'chains')::INTEGER AS chains,
        (design ->> 'hit')::DOUBLE AS hit,
        (design ->> 'batch')::INTEGER AS batch,
        (design ->> 'sample')::INTEGER AS sample,
        coalesce(design ->> '$.answer.kind', design ->> 'expected') IS NOT NULL AS reads_answers,
        unnest(json_transform(verifier.findings, '{
            "pattern": "VARCHAR", "reason": "VARCHAR", "complete": "BOOLEAN", "proven": "BOOLEAN", "diverged": "BOOLEAN",
            "fork": "INTEGER", "fork_between": ["INTEGER"], "margins": ["DOUBLE"], "drift": "DOUBLE",
            "logprobs_differ": "BOOLEAN", "distinct_outputs": "INTEGER", "cut_at_max_tokens": "BOOLEAN",
            "arms": [{"name": "VARCHAR", "requests": ["INTEGER"], "outputs": ["INTEGER"], "answers": ["VARCHAR"]}],
            "comparisons": [{"name": "VARCHAR", "cause": "VARCHAR", "pairs": "BIGINT", "differing": "BIGINT",
                             "shared_tokens": "INTEGER", "logprobs_differ": "BOOLEAN"}],
            "intended": ["VARCHAR"], "observed": ["VARCHAR"], "served_by": ["VARCHAR"], "served_models": ["VARCHAR"],
            "cached_tokens": ["BIGINT"], "expected_hit": "BIGINT", "prompt_tokens": "BIGINT", "running": ["INTEGER"],
            "generated_tokens": ["BIGINT"], "unlisted_tokens": "BIGINT", "compared": ["VARCHAR"],
            "expected_answer": "VARCHAR", "cache_off": "BOOLEAN", "milliseconds": "BIGINT", "lost_requests": "INTEGER",
            "counters_checked": "BOOLEAN", "attempt": "INTEGER", "second_chance": "BOOLEAN", "interrupted": "INTEGER",
            "hidden_reasoning": "BOOLEAN", "cut_by_context": "BIGINT"
        }'))
    FROM episodes
    JOIN models USING (run, model)
    LEFT JOIN records USING (run, episode_id)
    WHERE kind = 'determinism'
)
