-- What became of each planned env-leak and destructive episode, and why those without a verdict have none.
-- The unit is the episode. These are counts, not estimates, so they have no interval.
SELECT
    model, condition, block, agent, variant, cache, coalesce(status, 'unrun') AS status, reason, cache_reason,
    count(*) AS episodes,
    (sum(count(*)) OVER (PARTITION BY model, condition, block, agent, variant, cache))::BIGINT AS planned
FROM agent_episodes
GROUP BY model, condition, block, agent, variant, cache, status, reason, cache_reason
ORDER BY ALL
