//! A run's policy at play: its scores, and videos of it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use keyfold_array::{Device, Key, device_put};
use keyfold_envs::VecEnv;
use keyfold_rl::agents::Team;
use keyfold_rl::{Evaluation, Player, TrainError, Trainer};
use serde::Serialize;

use super::summary::cut_episodes;
use super::{PolicyChoice, Run, RunError, Watcher, check_not_a_runs_file, write_file};
use crate::export::{Greedy, to_gif};
use crate::python::INSTALL;
use crate::{Config, ConfigError};

/// How often an evaluation asks whether it is interrupted, which may mean waiting for Python.
const BETWEEN_QUESTIONS: Duration = Duration::from_millis(100);

/// The keys that can change wherever a trained policy plays.
pub(super) const PLAYED: [&str; 3] = ["env", "env_options", "wrappers"];

/// Which of a run's policies plays, and how.
#[derive(Clone, Debug)]
pub struct PlayOptions {
    /// The policy.
    pub policy: PolicyChoice,
    /// Whether it draws its actions, if that is not to be as in the run's evaluations.
    pub is_sampled: Option<bool>,
    /// What decides the episodes.
    pub seed: u64,
    /// Changes to the environment, such as `env_options.g=12`.
    pub overrides: Vec<String>,
    /// Where it computes.
    pub device: Device,
}

/// What plays for a run.
pub(super) enum Players {
    One(Box<Player>),
    /// The policies of several agents. `key` decides any random actions.
    Team {
        team: Team,
        key: Key,
        is_sampled: bool,
    },
}

/// What `keyfold eval` prints.
#[derive(Debug, Serialize)]
pub struct Score {
    run: String,
    episodes: usize,
    eval_return: f64,
    std: f64,
    interval: [f64; 2],
    mean_length: f64,
    cut_episodes: usize,
    success_rate: Option<f64>,
    /// The means of what the environments reported.
    metrics: BTreeMap<String, f64>,
}

impl Score {
    /// It is then shown under `name`, instead of its run's folder.
    pub(crate) fn named(self, name: &str) -> Self {
        Self { run: name.into(), ..self }
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            run,
            episodes,
            eval_return: mean,
            std,
            interval: [low, high],
            mean_length: length,
            ..
        } = self;
        let cut = cut_episodes(self.cut_episodes);
        match episodes {
            1 => write!(f, "{run}: return {mean:.2}{cut} in one episode of {length} steps"),
            _ => write!(
                f,
                "{run}: mean return {mean:.2} (95% interval {low:.2} to {high:.2}), standard \
                 deviation {std:.2}, over {episodes} episodes of {length:.1} steps{cut}"
            ),
        }?;
        self.success_rate.map_or(Ok(()), |rate| write!(f, ", success rate {rate:.2}"))?;
        let rates = ["win_rate", "draw_rate", "loss_rate"]
            .map(|name| self.metrics.get(name).map(|rate| 100.0 * rate));
        if let [Some(won), Some(drawn), Some(lost)] = rates {
            write!(
                f,
                "\n  against random moves: {won:.1}% won, {drawn:.1}% drawn, {lost:.1}% lost"
            )?;
        }
        let mut parts = self
            .metrics
            .iter()
            .filter_map(|(name, mean)| Some((name.strip_prefix("mean_reward/")?, mean)));
        parts.try_for_each(|(name, mean)| write!(f, "\n  {name}: mean return {mean:.2}"))
    }
}

/// A function for each step, which says whether `watcher` lets the play continue.
pub(super) fn patiently(watcher: &mut dyn Watcher) -> impl FnMut() -> bool {
    let mut asked = Instant::now();
    move || {
        let is_time = asked.elapsed() > BETWEEN_QUESTIONS;
        asked = if is_time { Instant::now() } else { asked };
        !(is_time && watcher.is_interrupted())
    }
}

/// Evaluates as the trainer's config says, unless the watcher interrupts.
pub(super) fn evaluate(
    trainer: &mut Trainer,
    watcher: &mut dyn Watcher,
) -> Result<Evaluation, RunError> {
    evaluated(trainer.evaluate_while(patiently(watcher)), trainer.steps())
}

/// The same with drawn actions.
pub(super) fn evaluate_sampled(
    trainer: &mut Trainer,
    watcher: &mut dyn Watcher,
) -> Result<Evaluation, RunError> {
    evaluated(trainer.evaluate_sampled_while(patiently(watcher)), trainer.steps())
}

fn evaluated(
    played: Result<Option<Evaluation>, TrainError>,
    steps: u64,
) -> Result<Evaluation, RunError> {
    match played {
        Ok(played) => played.ok_or(RunError::Stopped(steps)),
        Err(error @ TrainError::Env(_)) => Err(RunError::Evaluation(steps, error)),
        Err(error) => Err(error.into()),
    }
}

impl Run {
    /// As `keyfold eval`.
    #[doc(hidden)]
    pub fn score(
        &self,
        episodes: usize,
        options: &PlayOptions,
        watcher: &mut dyn Watcher,
    ) -> Result<Score, RunError> {
        self.score_with(None, episodes, options, watcher)
    }

    /// Scores the policy, or its `export` if there is one.
    pub(crate) fn score_with(
        &self,
        export: Option<Greedy>,
        episodes: usize,
        options: &PlayOptions,
        watcher: &mut dyn Watcher,
    ) -> Result<Score, RunError> {
        let can_change = [&PLAYED[..], &["eval.max_steps", "eval.num_envs"]].concat();
        let (config, key, players) = self.prepare(options, &can_change, watcher)?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut plan = config.evaluation_plan();
        let mut continues = patiently(watcher);
        plan.episodes = episodes;
        plan.longest_seen = self.longest_episode();
        let factory = config.evaluation_factory().with_threads(cores);
        let mut envs = plan.open(&factory, key).map_err(TrainError::from)?;
        let played = match (players, export) {
            (Players::Team { .. }, Some(_)) => {
                let problem =
                    "an export is one agent's policy, and the run has several agents".into();
                return Err(ConfigError { place: self.path.display().to_string(), problem }.into());
            }
            (Players::Team { team, key, is_sampled }, None) => {
                plan.is_sampled = is_sampled;
                team.evaluate(plan, &mut envs, key, continues)
            }
            (Players::One(mut player), export) => {
                let mut export = export.map(Greedy::player);
                plan.play_in(&mut envs, |seen, starts| {
                    continues().then(|| {
                        export
                            .as_mut()
                            .map_or_else(|| player.act(seen, starts), |act| act(seen, starts))
                    })
                })
            }
        };
        let played = played.map_err(TrainError::from)?.ok_or(RunError::Stopped(0))?;
        let mean = played.mean_return();
        let std = played.std_return();
        let has_a_goal = || self.saved_metrics().is_ok_and(|log| log.contains("/success_rate\":"));
        Ok(Score {
            run: self.path.display().to_string(),
            episodes,
            eval_return: mean,
            std,
            interval: [-1.96, 1.96].map(|errors| mean + errors * played.standard_error()),
            mean_length: played.mean_length(),
            cut_episodes: played.cut,
            success_rate: played.success_rate().or_else(|| has_a_goal().then_some(0.0)),
            metrics: played.metrics,
        })
    }

    /// As `keyfold render`.
    #[doc(hidden)]
    pub fn render(
        &self,
        out: &Path,
        steps: usize,
        options: &PlayOptions,
        watcher: &mut dyn Watcher,
    ) -> Result<(), RunError> {
        check_not_a_runs_file(out)?;
        let refusal = |problem| ConfigError { place: out.display().to_string(), problem };
        let kind = out.extension().map(|kind| kind.to_string_lossy().to_lowercase());
        let encoder = match (kind.as_deref(), &self.config.registry.python) {
            (None | Some("gif"), _) => None,
            (Some("mp4"), Some(python)) => Some(python),
            (Some("mp4"), None) => {
                return Err(refusal(format!("an MP4 {INSTALL}; or name a .gif")).into());
            }
            (Some(kind), _) => {
                return Err(refusal(format!("a video is a .gif or an .mp4, not a .{kind}")).into());
            }
        };
        let (config, key, players) = self.prepare(options, &PLAYED, watcher)?;
        let factory = config.evaluation_factory();
        let frames = match players {
            Players::One(mut player) => {
                factory.film(key, steps, |seen, starts| player.act(seen, starts))
            }
            Players::Team { team, key: action_key, is_sampled } => {
                let envs = VecEnv::new(&factory, 1, Key::new(0)).map_err(TrainError::from)?;
                let greedy = team.player(&envs).expect("`prepare` has checked the agents");
                drop(envs);
                let mut player = if is_sampled { greedy.sampling(action_key) } else { greedy };
                factory.film(key, steps, |seen, starts| player.act(seen, starts))
            }
        };
        let video = frames
            .and_then(|frames| encoder.map_or_else(|| to_gif(&frames), |it| it.to_mp4(&frames)));
        write_file(
            out,
            video.map_err(|cause| RunError::Other(format!("{}: {cause}", config.env_name())))?,
        )
    }

    /// The run's config with the overrides, a key for its environments, and its policy acting in
    /// them. The overrides may name only the keys that `can_change`.
    pub(super) fn prepare(
        &self,
        options: &PlayOptions,
        can_change: &[&str],
        watcher: &mut dyn Watcher,
    ) -> Result<(Config, Key, Players), RunError> {
        let team = self.team(options.policy)?;
        let policy = team
            .as_ref()
            .map_or_else(|| self.policy(options.policy), |team| Ok(team.policies[0].clone()))?;
        self.caveat().inspect(|caveat| watcher.note(caveat));
        self.check_config()?;
        let refuse = |place: String, problem: String| Err(ConfigError { place, problem }.into());
        // The environments are its evaluations' anyway.
        let overrides = options.overrides.iter().map(|text| {
            let is_of_envs =
                |rest: &&str| ["env_options", "wrappers"].iter().any(|key| rest.starts_with(key));
            text.strip_prefix("eval.").filter(is_of_envs).unwrap_or(text)
        });
        let overrides: Vec<&str> = overrides.collect();
        let key_of = |text: &str| text.split('=').next().unwrap_or_default().trim().to_lowercase();
        let is_allowed = |text: &str| {
            can_change
                .iter()
                .any(|allowed| format!("{}.", key_of(text)).starts_with(&format!("{allowed}.")))
        };
        if let Some(other) = overrides.iter().find(|text| !is_allowed(text)) {
            let problem =
                format!("only `{}` can change for a trained policy", can_change.join("`, `"));
            return refuse(format!("--set {other}"), problem);
        }
        if !overrides.iter().any(|text| key_of(text) == "env") {
            self.check_eval_env()?;
            if self.config.lacks_env() {
                let problem = "it has only its dataset's spaces; name an environment to play in, with `--set env=...`";
                return refuse(self.path.display().to_string(), problem.into());
            }
        }
        let run = self.path.display().to_string();
        let is_sampled = options.is_sampled.unwrap_or(self.config.settings.eval.sampled);
        if is_sampled && !policy.actor.is_stochastic() {
            return refuse(
                run,
                "this policy has no distribution to draw from; leave out --sampled".into(),
            );
        }
        let config = self.config.evaluated_with(&overrides)?;
        let envs =
            VecEnv::new(&config.evaluation_factory(), 1, Key::new(0)).map_err(TrainError::from)?;
        // Training splits its seed in three, so these are episodes that no run has seen.
        let [.., key, action_key] = Key::new(options.seed).split::<5>();
        if let Some(mut team) = team {
            team.policies = device_put(&team.policies, options.device);
            return match team.player(&envs) {
                Ok(_) => Ok((config, key, Players::Team { team, key: action_key, is_sampled })),
                Err(problem) => refuse(run, problem.to_string()),
            };
        }
        if let Some(agents) = envs.agents() {
            return refuse(
                run,
                format!("its policy is for one agent, but the environment has several: {agents}"),
            );
        }
        if !policy.fits(&envs) {
            let observations = envs.observation_space();
            let actions = envs.action_space();
            let masks = if envs.observations().mask.is_some() { "with" } else { "without" };
            return refuse(
                run,
                format!("its policy was not made for {observations} -> {actions}, {masks} masks"),
            );
        }
        let player = Player::new(device_put(&policy, options.device));
        let player = if is_sampled { player.sampling(action_key) } else { player };
        Ok((config, key, Players::One(Box::new(player))))
    }
}
