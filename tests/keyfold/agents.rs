//! Several agents: their transitions, their policies, and self-play.

use keyfold::envs::{AgentSpec, Agents, MultiAgentEnv, Status, VecEnv, check_env};
use keyfold::prelude::*;
use keyfold::rl::agents::{Contest, MultiAgentConfig, Policies, TeamPlayer};
use keyfold::rl::nn::{NetworkConfig, Role, Torso};
use keyfold::rl::on_policy::{
    ActorCritic, Agent, Collector, Iteration, Learner, OnPolicy, OnPolicyConfig,
};
use keyfold::rl::{
    Actor, AlgorithmConfig, EvaluationPlan, Metrics, Networks, Output, Policy, SettingError, Setup,
    Task, Trainer, returns,
};
use keyfold::{Config, PolicyChoice, Registry, Run, RunOptions};
use tempfile::tempdir;

use self::Status::{Absent, Acting, Terminated, Truncated, Waiting};
use crate::{digest_of_command, exit, finished, keyfold, results};

/// An agent's status, its reward and its observation.
type Entry = (Status, f32, f32);

/// Plays the same steps whatever the actions. The first row is the reset's.
#[derive(Clone)]
struct Script {
    rows: &'static [&'static [Entry]],
    take_turns: bool,
    step: usize,
}

impl MultiAgentEnv for Script {
    type Observation = [f32; 1];
    type Action = usize;

    fn agents(&self) -> Agents {
        let spec =
            |at| AgentSpec::new(format!("agent_{at}"), Space::unbounded([1]), Space::Discrete(2));
        let agents = Agents::new((0..self.rows[0].len()).map(spec));
        if self.take_turns { agents.taking_turns() } else { agents }
    }

    fn reset(&mut self, _: Key) -> Result<(), EnvError> {
        self.step = 0;
        Ok(())
    }

    fn step(
        &mut self,
        actions: &[Option<usize>],
        _: Key,
        rewards: &mut [f32],
    ) -> Result<(), EnvError> {
        let acting = self.rows[self.step].iter().map(|entry| entry.0 == Acting);
        assert!(acting.eq(actions.iter().map(Option::is_some)));
        self.step += 1;
        rewards.iter_mut().zip(self.rows[self.step]).for_each(|(reward, entry)| *reward = entry.1);
        Ok(())
    }

    fn status(&self, agent: usize) -> Status {
        self.rows[self.step][agent].0
    }

    fn observe(&self, agent: usize) -> [f32; 1] {
        [self.rows[self.step][agent].2]
    }
}

fn scripted(rows: &'static [&'static [Entry]], take_turns: bool) -> EnvFactory {
    EnvFactory::of_agents(move || Ok(Script { rows, take_turns, step: 0 }))
}

/// Learns nothing. An observation is its own value, and both gamma and lambda are 1/2. The metrics
/// have the advantage and the return of each observation from 1 to 9.
#[derive(Clone, Copy)]
struct Reporter {
    rollout_steps: usize,
}

impl Learner for Reporter {
    type Params = ActorCritic;

    fn init(&self, key: Key, task: &Task) -> (ActorCritic, Key) {
        let [actor_key, critic_key, key] = key.split();
        let actor =
            Actor::new(task.network(actor_key, Role::Actor, 2), Output::Logits, &task.action_space);
        let mut critic = task.network(critic_key, Role::Critic, 1);
        critic.head.weight = Array::ones([1, 1]);
        (ActorCritic::new(Torso::default(), actor, Some(critic)), key)
    }

    fn networks(&self, params: &ActorCritic, _: &Task) -> Networks {
        Networks::new(Torso::default(), params.actor.clone(), params.critic.clone())
    }

    fn update(&self, agent: Agent, iteration: Iteration) -> (Agent, Metrics) {
        let batch = iteration.batch(|steps| returns::gae(steps, 0.5, 0.5));
        let report = |metrics: Metrics, seen: i32| {
            let is_own = batch.observations().array().ravel().equal(seen);
            let mean = |values: &Array| where_(&is_own, values, 0).sum() / is_own.sum();
            metrics
                .with(format!("advantage/{seen}"), mean(&batch.advantages))
                .with(format!("return/{seen}"), mean(&batch.returns))
        };
        (agent, (1..10).fold(Metrics::new(), report))
    }
}

impl AlgorithmConfig for Reporter {
    type Algorithm = OnPolicy;

    fn build(&self, task: &Task) -> Result<OnPolicy, SettingError> {
        OnPolicy::of_parts(
            Collector::sampling(self.rollout_steps, 0),
            *self,
            OnPolicyConfig::default().learning(),
            task,
            1,
        )
    }
}

/// For each of two iterations, the observations that were learnt from, with their advantages and returns.
fn learnt_from(factory: &EnvFactory, rollout_steps: usize) -> [Vec<(i32, f64, f64)>; 2] {
    let mut setup = Setup::new(100, 1);
    setup.network = NetworkConfig::with_hidden([]).into();
    let mut trainer =
        Trainer::new(factory, &setup, 0, &MultiAgentConfig(Reporter { rollout_steps })).unwrap();
    [(); 2].map(|()| {
        trainer.step().unwrap();
        let metrics = trainer.metrics();
        let rows = (1..10).map(|seen| {
            (seen, metrics[&format!("advantage/{seen}")], metrics[&format!("return/{seen}")])
        });
        rows.filter(|row| !row.1.is_nan()).collect()
    })
}

/// The first agent is cut off, the second dies, and the third joins. The rewards 9 and 7 come before
/// an agent's first move and after its end, so they count only for the score.
const LIVES: &[&[Entry]] = &[
    &[(Acting, 0.0, 1.0), (Acting, 0.0, 2.0), (Absent, 0.0, 0.0)],
    &[(Acting, 2.0, 3.0), (Terminated, -4.0, 0.0), (Acting, 9.0, 4.0)],
    &[(Acting, 2.0, 5.0), (Absent, 7.0, 0.0), (Acting, 1.0, 6.0)],
    &[(Truncated, 3.0, 8.0), (Absent, 0.0, 0.0), (Terminated, 2.0, 0.0)],
];

#[test]
fn an_agent_that_dies_has_no_future_and_one_that_joins_has_no_past() {
    let of_5 = 3.0 + 0.5 * 8.0 - 5.0;
    let of_3 = (2.0 + 0.5 * 5.0 - 3.0) + 0.25 * of_5;
    let of_1 = (2.0 + 0.5 * 3.0 - 1.0) + 0.25 * of_3;
    let of_2 = -4.0 - 2.0;
    let of_6 = 2.0 - 6.0;
    let of_4 = (1.0 + 0.5 * 6.0 - 4.0) + 0.25 * of_6;
    let advantages = (1..).zip([of_1, of_2, of_3, of_4, of_5, of_6]);
    let expected = Vec::from_iter(
        advantages.map(|(seen, advantage)| (seen, advantage, advantage + f64::from(seen))),
    );
    assert_eq!(learnt_from(&scripted(LIVES, false), 3), [expected.clone(), expected]);
}

/// The first player wins with its second move. Each player is also paid while it waits.
const GAME: &[&[Entry]] = &[
    &[(Acting, 0.0, 1.0), (Waiting, 0.0, 9.0)],
    &[(Waiting, 1.0, 9.0), (Acting, 5.0, 2.0)],
    &[(Acting, 2.0, 3.0), (Waiting, 0.5, 8.0)],
    &[(Terminated, 1.0, 0.0), (Terminated, -1.0, 0.0)],
];

#[test]
fn a_move_earns_all_rewards_until_the_next_and_the_loser_gets_its_last() {
    let winning_move = (3, 1.0 - 3.0, 1.0);
    let losing_move = (2, (0.5 - 1.0) - 2.0, 0.5 - 1.0);
    let error = (1.0 + 2.0) + 0.5 * 3.0 - 1.0;
    let advantage = error + 0.25 * winning_move.1;
    let game = scripted(GAME, true);
    assert_eq!(
        learnt_from(&game, 3)[0],
        [(1, advantage, advantage + 1.0), losing_move, winning_move]
    );

    // The losing move is still open when a rollout of two steps ends, so the next rollout has it.
    assert_eq!(
        learnt_from(&game, 2),
        [vec![(1, error, error + 1.0)], vec![losing_move, winning_move]]
    );
    // At a time limit, the player that waits bootstraps from what it sees then.
    let waiting = (0.5 + 0.5 * 8.0) - 2.0;
    assert_eq!(
        learnt_from(&game.time_limit(2), 2)[0],
        [(1, error, error + 1.0), (2, waiting, waiting + 2.0)]
    );
}

#[test]
fn a_teams_score_is_the_mean_of_its_agents_and_each_policy_has_its_own() {
    let mut setup = Setup::new(30, 2);
    let groups = [("rest", vec!["agent_2", "agent_1"]), ("lead", vec!["agent_0"])];
    let named = groups
        .map(|(name, agents)| (name.to_owned(), agents.into_iter().map(String::from).collect()));
    setup.agents.policies = Policies::Grouped(named.into());
    let config = MultiAgentConfig(keyfold::rl::A2cConfig::default());
    let trainer = finished(Trainer::new(&scripted(LIVES, false), &setup, 0, &config).unwrap());
    let [lead, second, third] = [2.0 + 2.0 + 3.0, -4.0 + 7.0, 9.0 + 1.0 + 2.0];
    let metrics = trainer.metrics();
    let played = trainer.evaluate(3).unwrap();
    for team in [metrics["rollout/ep_rew_mean"], played.mean_return()] {
        assert!((team - (lead + second + third) / 3.0).abs() < 1e-6);
    }
    for (name, expected) in [("lead", lead), ("rest", (second + third) / 2.0)] {
        assert_eq!(metrics[&format!("rollout/ep_rew_mean/{name}")], expected);
        assert_eq!(played.metrics[&format!("mean_reward/{name}")], expected);
        assert!(metrics.contains_key(&format!("train/value_loss/{name}")));
    }
}

#[test]
fn a_contest_gives_each_seat_its_turn() {
    let mut envs = VecEnv::new(&scripted(GAME, true), 3, Key::new(0)).unwrap();
    let [first, second] =
        Key::new(0).split().map(|key| TeamPlayer::random(envs.agents().unwrap(), key));
    let played = Contest::new(first, second)
        .play(EvaluationPlan::new(8), &mut envs, || true)
        .unwrap()
        .unwrap();
    let [of_first, of_second] = [1.0 + 2.0 + 1.0, 5.0 + 0.5 - 1.0];
    assert_eq!(played.mean_return(), (of_first + of_second) / 2.0);
    let metrics =
        ["mean_reward/agent_0", "mean_reward/agent_1", "win_rate", "draw_rate", "loss_rate"];
    assert_eq!(metrics.map(|name| played.metrics[name]), [of_first, of_second, 0.5, 0.0, 0.5]);
}

#[test]
fn equal_players_share_the_points_among_three_agents_too() {
    let mut envs = VecEnv::new(&scripted(LIVES, false), 2, Key::new(0)).unwrap();
    let [first, second] =
        Key::new(0).split().map(|key| TeamPlayer::random(envs.agents().unwrap(), key));
    let played = Contest::new(first, second)
        .play(EvaluationPlan::new(6), &mut envs, || true)
        .unwrap()
        .unwrap();
    assert_eq!((played.metrics["win_rate"], Contest::points(&played)), (1.0 / 3.0, 0.5));
}

#[test]
fn self_play_scores_the_seat_that_meets_the_pool() {
    // The pool plays in the last two of five environments, whose seats are 3 % 2 and 4 % 2.
    let mut setup = Setup::new(30, 5);
    setup.self_play = Some(Default::default());
    let config = MultiAgentConfig(keyfold::rl::A2cConfig::default());
    let trainer = finished(Trainer::new(&scripted(GAME, true), &setup, 0, &config).unwrap());
    assert_eq!(trainer.recent_return(), Some((4.0 + 4.5) / 2.0));
}

#[test]
fn agents_that_break_their_own_rules_are_named() {
    let problem =
        |rows, take_turns| check_env(&scripted(rows, take_turns)).unwrap_err().to_string();
    assert!(
        problem(LIVES, true).contains("take turns, but `agent_0` and `agent_1` are both acting")
    );
    let unseen: &[&[Entry]] = &[&[(Acting, 0.0, 1.0), (Acting, 0.0, f32::NAN)]];
    assert!(problem(unseen, false).contains("for `agent_1`, in the observation, element 0 is NaN"));
    let plain =
        Trainer::new(&scripted(GAME, true), &Setup::new(100, 1), 0, &Reporter { rollout_steps: 1 });
    assert!(plain.unwrap_err().to_string().contains("MultiAgentConfig"));
}

/// Each on-policy algorithm, with as many of the options of several agents as go together.
const TEAMS: [&str; 6] = [
    "env: Spread-v0, algorithm: ppo, ppo: { rollout_steps: 20 }",
    "env: Spread-v0, algorithm: a2c, env_options: { N: 2, continuous_actions: true }, a2c: { sde: true, sde_hold: 3 },
     agents: { policies: separate, critic: central }",
    "env: Spread-v0, algorithm: reinforce, env_options: { continuous_actions: true }, reinforce: { rollout_steps: 20 },
     agents: { policies: { pair: [agent_0, agent_2], lone: [agent_1] } }",
    "env: TicTacToe-v0, algorithm: pqn, pqn: { rollout_steps: 10 }, self_play: { pool: 2, every: 100 }",
    "env: TicTacToe-v0, algorithm: ppo, ppo: { rollout_steps: 10 }, self_play: { pool: 3, every: 100 },
     network: { hidden: [9], gru: 5 }, agents: { critic: central }",
    "env: ConnectFour-v0, algorithm: ppo, ppo: { rollout_steps: 10 }, self_play: { every: 200 }, agents: { policies: separate },
     network: { conv: [{ filters: 3 }], hidden: [9] }",
];

fn team(entries: &str) -> Config {
    Config::parse(&format!(
        "{{ {entries}, total_steps: 800, num_envs: 4, eval: {{ episodes: 4 }} }}"
    ))
    .unwrap()
}

#[test]
fn several_agents_resume_exactly_after_any_iteration() {
    for config in TEAMS.map(team) {
        let whole = finished(config.trainer(1).unwrap());
        let mut trainer = config.trainer(1).unwrap();
        for _ in 0..4 {
            trainer.step().unwrap();
            trainer.step().unwrap();
            let snapshot = trainer.snapshot().unwrap();
            trainer = config.trainer(1).unwrap();
            assert!(trainer.restore(&snapshot).unwrap());
        }
        let resumed = finished(trainer);
        assert_eq!(resumed.digest(), whole.digest(), "{config:?}");
        assert_eq!(format!("{:?}", resumed.metrics()), format!("{:?}", whole.metrics()));
        assert_eq!(resumed.evaluate(4).unwrap(), whole.evaluate(4).unwrap());
    }
}

#[test]
fn several_agents_have_the_same_bits_on_any_simd_level_and_threads() {
    for config in TEAMS.map(team) {
        let alone = finished(config.trainer(1).unwrap()).digest();
        let portable = keyfold::array::SimdLevel::available()
            .into_iter()
            .find(|level| level.to_string() == "scalar");
        assert_eq!(
            digest_of_command(&config, portable, 0, &["--threads=2", "--set=eval.every=200"]),
            alone
        );
    }
}

/// With a learning rate of 0, the ratio of probabilities is 1 only if the learner's recurrent states
/// are those that the agents acted with, across turns, games and rollouts.
#[test]
fn a_recurrent_learner_sees_each_agents_own_moves_in_order() {
    for sharing in ["all", "none"] {
        let config = team(&format!(
            "env: TicTacToe-v0, algorithm: ppo, normalize: {{}}, self_play: {{}}, ppo: {{ rollout_steps: 3, learning_rate: 0 }},
             network: {{ hidden: [], gru: 16, init: uniform, shared: {sharing} }}"
        ));
        let mut trainer = config.trainer(1).unwrap();
        for _ in 0..20 {
            trainer.step().unwrap();
            assert!(trainer.metrics()["train/approx_kl"].abs() < 1e-7, "{:?}", trainer.metrics());
        }
    }
}

#[test]
fn self_play_learns_to_beat_random_moves_from_both_seats() {
    let config = Config::load(
        "ppo_tic_tac_toe",
        &["total_steps=150000", "network.hidden=[64]", "ppo.learning_rate=5e-3"],
    )
    .unwrap();
    let played = finished(config.trainer(1).unwrap()).evaluate(400).unwrap();
    // Between two random players, the first scores 0.30 and the second -0.30.
    assert!(played.metrics["mean_reward/player_1"] > 0.7, "{:?}", played.metrics);
    assert!(played.metrics["mean_reward/player_2"] > 0.3, "{:?}", played.metrics);
    assert!(played.metrics["rating"] > 0.0);
}

#[test]
fn each_policy_has_its_file_and_its_export() {
    let folder = tempdir().unwrap();
    let mut run =
        Run::create(&team(TEAMS[1]), folder.path().join("run"), &RunOptions::default()).unwrap();
    run.train(1, &mut ()).unwrap();
    let run_command =
        |arguments: &str, code| exit(keyfold(folder.path()).args(arguments.split(' ')), code);
    assert!(
        run_command("export run --out p.onnx", 2)
            .contains("2 policies; choose one by the name of an agent: agent_0, agent_1")
    );
    assert!(
        run_command("export run --agent agent_7 --out p.onnx", 2)
            .contains("no agent named `agent_7`")
    );
    assert!(
        run_command("export run --agent agent_0 --out run/policy-agent_1.safetensors", 2)
            .contains("its own file")
    );
    for out in ["p.onnx", "p.c", "p.mlir", "p.safetensors"] {
        run_command(&format!("export run --agent agent_1 --out {out}"), 0);
    }
    // A policy with a central critic acts on its agent's own observation.
    let seen = Array::linspace(-1.0, 1.0, 12);
    let exported = Policy::load(folder.path().join("p.safetensors")).unwrap().act(&seen);
    let [first, second] = ["agent_0", "agent_1"]
        .map(|name| run.policy_of(PolicyChoice::Latest, Some(name)).unwrap().act(&seen));
    assert!(exported == second && exported != first);

    std::fs::remove_file(run.path().join("policy-agent_1.safetensors")).unwrap();
    assert!(run_command("resume run", 0).contains("has been made again"));
    for command in ["reproduce run", "render run --out v.gif", "report run"] {
        run_command(command, 0);
    }
    let score = results(keyfold(folder.path()).args(["eval", "run", "--json"])).remove(0);
    let [first, second] = ["agent_0", "agent_1"]
        .map(|name| score["metrics"][format!("mean_reward/{name}")].as_f64().unwrap());
    assert!((score["eval_return"].as_f64().unwrap() - (first + second) / 2.0).abs() < 1e-5);

    let mut options = RunOptions::default();
    options.init_from = Some(run.path().into());
    let slow = team(TEAMS[1]).with(&["a2c.learning_rate=0", "total_steps=20"]).unwrap();
    let mut heir = Run::create(&slow, folder.path().join("heir"), &options).unwrap();
    assert_eq!(heir.train(1, &mut ()).unwrap().digest, run.summary().unwrap().unwrap().digest);
}

#[test]
fn a_match_is_even_between_equals_and_refuses_other_games() {
    let folder = tempdir().unwrap();
    for (name, entries) in [("a", TEAMS[4]), ("b", TEAMS[5])] {
        keyfold::train(&team(entries), folder.path().join(name)).unwrap();
    }
    let result =
        results(keyfold(folder.path()).args(["match", "a", "a", "--episodes=399", "--json"]))
            .remove(0);
    let [games, wins, draws, losses, points] =
        ["games", "wins", "draws", "losses", "points"].map(|name| result[name].as_f64().unwrap());
    assert_eq!((games, wins + draws + losses), (400.0, 400.0));
    assert!((points - (wins + draws / 2.0) / 400.0).abs() < 1e-12 && (points - 0.5).abs() < 0.1);
    // Each end of Wilson's interval is 1.96 of its own standard errors from the share.
    for end in [0, 1].map(|at| result["interval"][at].as_f64().unwrap()) {
        assert!(((end - points).abs() - 1.96 * (end * (1.0 - end) / 400.0).sqrt()).abs() < 1e-9);
    }
    assert!(
        exit(keyfold(folder.path()).args(["match", "a", "a", "--greedy"]), 0)
            .contains("repeat their games")
    );
    assert!(
        exit(keyfold(folder.path()).args(["match", "a", "b"]), 2)
            .contains("not made for these agents")
    );
}

#[test]
fn what_several_agents_cannot_do_is_refused_by_name() {
    for (entries, expected) in [
        ("algorithm: dqn", "`algorithm` is `dqn`, which cannot train several agents"),
        (
            "algorithm: pqn, agents: { critic: central }",
            "`agents.critic` is `central`, but `pqn` has no critic",
        ),
        (
            "algorithm: ppo, agents: { critic: central }, network: { shared: all }",
            "set `network.shared: none`",
        ),
        ("algorithm: ppo, frame_stack: 2", "`frame_stack` is only for environments with one"),
        ("algorithm: ppo, self_play: {}", "`num_envs` is 4, but self-play needs at least 6"),
        ("algorithm: ppo, self_play: { size: 3 }", "size"),
        (
            "algorithm: ppo, agents: { policies: each }",
            "must be `shared`, `separate`, or a mapping",
        ),
        (
            "algorithm: ppo, agents: { policies: { a: [agent_0, agent_1] } }",
            "names `agent_2` 0 times",
        ),
        (
            "algorithm: ppo, agents: { policies: { a: [agent_0, agent_9] } }",
            "`agent_9`, which is no agent",
        ),
        (
            "algorithm: ppo, agents: { policies: { ../a: [agent_0, agent_1, agent_2] } }",
            "names a policy `../a`",
        ),
    ] {
        let problem = Registry::new()
            .parse(&format!("{{ env: Spread-v0, {entries} }}"))
            .unwrap_err()
            .to_string();
        assert!(problem.contains(expected), "{problem}");
    }
    let lone = Config::parse("{ env: CartPole-v1, algorithm: ppo, self_play: {} }").unwrap();
    assert!(lone.for_new_run().unwrap_err().to_string().contains("`self_play` has no effect"));
}
