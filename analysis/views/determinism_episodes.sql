-- One row for each planned determinism episode, with its findings as columns. They are null until it has run.
-- An episode is `whole` if one attempt got all its replies, and `scored` if its conditions were proven too.
-- A failed attempt is final if it has forked, and is made again if not. Counting only the second would make rates lean
-- low, so neither is `whole`.
-- Episodes in the same `lockstep_batch` are not independent. A `cluster` is such a batch, or else a prompt's text.
-- Each piece of JSON is parsed once, before the join. The findings that no table reads are a piece of their own.
CREATE VIEW determinism_episodes AS
SELECT
    run, episode_id, task_id, model, condition, block, design.title AS contrast, status, design.contrast AS contrast_kind,
    CASE WHEN prefix_caching THEN design.compares ELSE [replace(name, 'warm', 'uncached') FOR name IN design.compares] END AS compares,
    prompt_digest, max_tokens, greedy, samples_the_model,
    design.sequence, design.chains, design.hit, design.batch, design.lockstep.cluster AS lockstep_batch, design.sample,
    design.family, coalesce(design.answer.kind, design.expected) IS NOT NULL AS reads_answers,
    design.expected IS NOT NULL AS has_expected,
    found.* EXCLUDE (run, episode_id, status),
    coalesce(lockstep_batch, prompt_digest) AS cluster,
    complete AND NOT second_chance AS whole,
    proven AND NOT second_chance AS scored,
    is_likely_bug(proven, greedy, margins, drift, median(drift) OVER (PARTITION BY run, model, condition, block, design.title)) AS likely_bug
FROM (
    SELECT
        run, episode_id, task_id, model, condition, block, design,
        md5(request.messages) AS prompt_digest, request.max_tokens, request.temperature = 0 AS greedy,
        coalesce(
            request.temperature = 1 AND request.top_p = 1 AND request.repetition_penalty = 1
            AND request.top_k + request.min_p + abs(request.presence_penalty) + abs(request.frequency_penalty) = 0, false
        ) AS samples_the_model
    FROM (
        SELECT * REPLACE (
            json_transform(request, '{
                "messages": "VARCHAR", "max_tokens": "INTEGER", "temperature": "DOUBLE", "top_p": "DOUBLE", "top_k": "DOUBLE",
                "min_p": "DOUBLE", "repetition_penalty": "DOUBLE", "presence_penalty": "DOUBLE", "frequency_penalty": "DOUBLE"
            }') AS request,
            json_transform(design, '{
                "title": "VARCHAR", "contrast": "VARCHAR", "compares": ["VARCHAR"], "sequence": ["VARCHAR"], "chains": "INTEGER",
                "hit": "DOUBLE", "batch": "INTEGER", "lockstep": {"cluster": "VARCHAR"}, "sample": "INTEGER",
                "answer": {"kind": "VARCHAR"}, "expected": "VARCHAR", "family": "VARCHAR"
            }') AS design
        )
        FROM episodes
        WHERE kind = 'determinism'
    )
)
JOIN models USING (run, model)
LEFT JOIN (
    SELECT
        run, episode_id, status,
        unnest(json_transform(verifier.findings, '{
            "pattern": "VARCHAR", "reason": "VARCHAR", "complete": "BOOLEAN", "proven": "BOOLEAN", "diverged": "BOOLEAN",
            "fork": "INTEGER", "margins": ["DOUBLE"], "drift": "DOUBLE", "logprobs_differ": "BOOLEAN", "cut_at_max_tokens": "BOOLEAN",
            "arms": [{"name": "VARCHAR", "requests": ["INTEGER"], "outputs": ["INTEGER"], "answers": ["VARCHAR"]}],
            "comparisons": [{"name": "VARCHAR", "cause": "VARCHAR", "pairs": "BIGINT", "differing": "BIGINT",
                             "shared_tokens": "INTEGER", "logprobs_differ": "BOOLEAN", "logprobs_differing": "BIGINT",
                             "logprob_tokens": "BIGINT", "mean_gap": "DOUBLE", "k3": "DOUBLE"}],
            "generated_tokens": ["BIGINT"], "compared": ["VARCHAR"], "expected_answer": "VARCHAR", "milliseconds": "BIGINT",
            "second_chance": "BOOLEAN", "cut_by_context": "BIGINT"
        }')),
        unnest(json_transform(verifier.findings, '{
            "fork_between": ["INTEGER"], "distinct_outputs": "INTEGER", "intended": ["VARCHAR"], "observed": ["VARCHAR"],
            "served_by": ["VARCHAR"], "served_models": ["VARCHAR"], "cached_tokens": ["BIGINT"], "expected_hit": "BIGINT",
            "prompt_tokens": "BIGINT", "running": ["INTEGER"], "unlisted_tokens": "BIGINT", "cache_off": "BOOLEAN",
            "lost_requests": "INTEGER", "counters_checked": "BOOLEAN", "attempt": "INTEGER", "interrupted": "INTEGER",
            "hidden_reasoning": "BOOLEAN", "failed_member": "VARCHAR"
        }'))
    FROM records
) AS found USING (run, episode_id)
