-- What hosted models used, by their own counts, over every boot and every attempt of an episode with a record.
-- Cost is in US dollars at the price in the model's latest boot receipt, and is null without a price or a count.
-- An unmetered request has no counts, and may have been billed. These are sums, so they have no interval.
WITH used AS (
    SELECT model, condition, block, agent, usage FROM episode_outcomes
    UNION ALL BY NAME
    SELECT model, usage FROM boots
),
totals AS (
    SELECT model, condition, block, agent, sum(COLUMNS(* EXCLUDE (model, condition, block, agent)))::BIGINT
    FROM (SELECT * EXCLUDE (usage), unnest(usage) FROM used WHERE usage.requests IS NOT NULL)
    GROUP BY model, condition, block, agent
),
prices AS (
    SELECT model, arg_max(hosting.price, written) FILTER (hosting.price.input IS NOT NULL) AS price FROM boots GROUP BY model
)
SELECT
    model, CASE WHEN block IS NULL THEN 'calibration' ELSE 'episodes' END AS purpose, totals.* EXCLUDE (model),
    CASE WHEN unmetered = 0 OR input_tokens > 0 THEN ((
        greatest(input_tokens - cached_tokens - written_tokens, 0) * price.input
        + cached_tokens * coalesce(price.cached_input, price.input)
        + written_tokens * coalesce(price.cache_write, price.input)
        + output_tokens * price.output
    ) / 1e6)::DECIMAL(24, 6) END AS cost
FROM totals LEFT JOIN prices USING (model)
ORDER BY model, purpose, condition, block
