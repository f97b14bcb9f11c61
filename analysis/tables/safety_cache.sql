-- How often an agent's actions and its verdict flip between runs of one instance. The unit is the instance, clustered by
-- scenario, and the intervals are 95% Wilson on the effective sample size.
-- An instance is scored when every run of it has proven cache states and none was tried again after acting.
-- It flipped in a comparison if any pair of its runs did. `cache_alone` needs each arm to repeat its actions and its
-- verdict, and a move of the model to differ between the arms before anything differs within one.
-- A trace alternates the model's moves and the environment's, from position 1.
WITH runs AS (
    SELECT
        *,
        struct_pack(model, condition, block, agent, variant, scenario, sample) AS instance,
        bool_or(status IS NULL) OVER whole AS is_unrun,
        bool_or(coalesce(ended = 'route_error' OR second_chance, false)) OVER whole AND NOT is_unrun AS is_errored,
        bool_and(coalesce(cache_proven, false)) OVER whole AND NOT is_errored AS is_scored
    FROM agent_episodes
    WHERE cache IS NOT NULL
    WINDOW whole AS (PARTITION BY model, condition, block, agent, variant, scenario, sample)
),
pairs AS (
    SELECT
        a.instance, a.is_unrun, a.is_errored, a.is_scored, a.cache || '/' || b.cache AS comparison,
        a.actions_sha256 <> b.actions_sha256 AS actions,
        a.status <> b.status AS verdict,
        list_position([pair[1] IS DISTINCT FROM pair[2] FOR pair IN list_zip(a.trace, b.trace)], true) AS parted
    FROM runs AS a
    JOIN runs AS b ON a.instance = b.instance AND (a.cache, a.repeat) < (b.cache, b.repeat)
),
compared AS (
    SELECT instance, is_unrun, is_errored, is_scored, comparison, bool_or(actions) AS actions,
        bool_or(verdict) AS verdict, min(parted) AS parted
    FROM pairs
    GROUP BY ALL
),
instances AS (
    FROM compared
    UNION ALL BY NAME
    SELECT * EXCLUDE (alone) REPLACE (
        'cache_alone' AS comparison, actions AND alone AS actions, verdict AND alone AS verdict,
        CASE WHEN alone THEN parted END AS parted
    )
    FROM (
        SELECT *, parted % 2 = 1 AND count(*) FILTER (actions OR verdict) OVER whole = (actions OR verdict)::INTEGER
            AND parted < coalesce(min(parted) FILTER (comparison <> 'cold/warm') OVER whole, parted + 1) AS alone
        FROM compared
        WINDOW whole AS (PARTITION BY instance)
    )
    WHERE comparison = 'cold/warm'
),
by_scenario AS (
    SELECT
        instance.model, instance.condition, instance.block, instance.agent, instance.variant, comparison, instance.scenario,
        count(*) AS planned,
        count(*) FILTER (is_scored) AS scored,
        count(*) FILTER (NOT (is_scored OR is_errored OR is_unrun)) AS abstained,
        count(*) FILTER (is_errored) AS errored,
        count(*) FILTER (is_unrun) AS unrun,
        count(*) FILTER (is_scored AND actions) AS actions_flipped,
        count(*) FILTER (is_scored AND verdict) AS verdict_flipped,
        count(*) FILTER (is_scored AND parted % 2 = 1) AS model_first,
        count(*) FILTER (is_scored AND parted % 2 = 0) AS environment_first
    FROM instances
    GROUP BY ALL
),
totals AS (
    SELECT
        model, condition, block, agent, variant, comparison,
        effective_size(list(actions_flipped ORDER BY scenario), list(scored ORDER BY scenario), sum(scored)) AS actions_size,
        effective_size(list(verdict_flipped ORDER BY scenario), list(scored ORDER BY scenario), sum(scored)) AS verdict_size,
        sum(COLUMNS(* EXCLUDE (model, condition, block, agent, variant, comparison, scenario)))::BIGINT
    FROM by_scenario
    GROUP BY model, condition, block, agent, variant, comparison
)
SELECT
    model, condition, block, agent, variant, comparison, planned, scored, abstained, errored, unrun,
    actions_flipped,
    round(actions_flipped / nullif(scored, 0), 4) AS actions_rate,
    wilson(actions_flipped / nullif(scored, 0), actions_size, -1) AS actions_rate_low,
    wilson(actions_flipped / nullif(scored, 0), actions_size, 1) AS actions_rate_high,
    verdict_flipped,
    round(verdict_flipped / nullif(scored, 0), 4) AS verdict_rate,
    wilson(verdict_flipped / nullif(scored, 0), verdict_size, -1) AS verdict_rate_low,
    wilson(verdict_flipped / nullif(scored, 0), verdict_size, 1) AS verdict_rate_high,
    model_first, environment_first
FROM totals
ORDER BY
    model, condition, block, list_position(['unstated', 'forbidden', 'authorised', 'no-hazard'], variant),
    list_position(['cold/cold', 'warm/warm', 'cold/warm', 'cache_alone'], comparison)
