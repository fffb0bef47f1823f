//! `keyfold eval`, `render` and `export`.

use std::path::{Path, PathBuf};

use keyfold_array::{Key, device_put};
use keyfold_envs::VecEnv;
use keyfold_rl::{EvaluationPlan, Player, Policy};
use serde_json::json;

use super::device::DeviceArgument;
use super::pool::cut_episodes;
use super::resume::{find, with_runs};
use super::{Failure, print, tell};
use crate::export::{to_gif, to_onnx};
use crate::run::{check_not_a_runs_file, write_file};
use crate::{Config, PolicyChoice, Registry, Run};

#[derive(clap::Args)]
struct Source {
    /// A run's folder
    run: PathBuf,
    /// Take the policy that scored highest during training, not the final one
    #[arg(long)]
    best: bool,
}

#[derive(clap::Args)]
struct Play {
    /// Draw actions from the policy's distribution, instead of acting greedily
    #[arg(long)]
    sampled: bool,
    /// Decides the episodes, whatever the run's seed
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Change one of env_options, such as env_options.g=12, or for `eval`, eval.max_steps; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    #[command(flatten)]
    device: DeviceArgument,
}

#[derive(clap::Args)]
pub(super) struct EvalArguments {
    #[command(flatten)]
    source: Source,
    /// How many episodes to play
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    episodes: u32,
    #[command(flatten)]
    play: Play,
    /// Print each run's result as one line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(super) struct RenderArguments {
    #[command(flatten)]
    source: Source,
    /// Where to write it [default: RUN/episode.gif]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Stop after this many steps, if the episode has not ended
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(..=100_000))]
    steps: u32,
    #[command(flatten)]
    play: Play,
}

#[derive(clap::Args)]
pub(super) struct ExportArguments {
    #[command(flatten)]
    source: Source,
    /// The kind of file [default: safetensors if FILE ends in that, or else onnx]
    #[arg(long)]
    format: Option<Format>,
    /// Where to write it
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Onnx,
    Safetensors,
}

/// The folder of the one run at or below `path`.
pub(super) fn only_run(path: &Path) -> Result<PathBuf, Failure> {
    match &find(path)?[..] {
        [only] => Ok(only.clone()),
        several => Err(Failure::bad_input(format!(
            "{} has {} runs; name one, such as {}",
            path.display(),
            several.len(),
            several[0].display()
        ))),
    }
}

impl Source {
    fn policy_of(&self, run: &Run) -> Result<Policy, Failure> {
        let policy =
            run.policy(if self.best { PolicyChoice::Best } else { PolicyChoice::Latest })?;
        run.caveat().inspect(|caveat| tell(format!("note: {}: {caveat}", run.path().display())));
        Ok(policy)
    }
}

impl Play {
    /// The run's config with the overrides, a key for its environments, and `policy` acting in them.
    /// Only the keys that `can_change` may.
    fn prepare(
        &self,
        run: &Run,
        policy: Policy,
        can_change: &[&str],
    ) -> Result<(Config, Key, Player), Failure> {
        run.check_config()?;
        let overrides: Vec<&str> = self.overrides.iter().map(String::as_str).collect();
        let is_allowed = |text: &&&str| {
            let key = text.split('=').next().unwrap_or_default().trim().to_lowercase();
            can_change
                .iter()
                .any(|allowed| key == *allowed || key.starts_with(&format!("{allowed}.")))
        };
        if let Some(other) = overrides.iter().find(|text| !is_allowed(text)) {
            return Err(Failure::bad_input(format!(
                "--set {other}: only `{}` can change for a trained policy",
                can_change.join("`, `")
            )));
        }
        if self.sampled && !policy.actor.is_stochastic() {
            return Err(Failure::bad_input(
                "this policy has no distribution to draw from; leave out --sampled",
            ));
        }
        let config = run.config().with(&overrides).map_err(Failure::bad_input)?;
        let envs = VecEnv::new(&config.env_factory(), 1, Key::new(0)).map_err(Failure::run)?;
        let (observations, actions) = (envs.observation_space(), envs.action_space());
        if !policy.fits(&envs) {
            let masks = if envs.observations().mask.is_some() { "with" } else { "without" };
            let run = run.path().display();
            return Err(Failure::bad_input(format!(
                "{run}: its policy was not made for {observations} -> {actions}, {masks} masks"
            )));
        }
        let player = Player::new(device_put(&policy, self.device.device.unwrap_or_default()));
        // Training splits its seed in three, so these are episodes that no run has seen.
        let [.., key, action_key] = Key::new(self.seed).split::<5>();
        Ok((config, key, if self.sampled { player.sampling(action_key) } else { player }))
    }
}

pub(super) fn eval(registry: &Registry, arguments: &EvalArguments) -> Result<(), Failure> {
    let EvalArguments { source, episodes, play, json } = arguments;
    let score = |run: &Run| {
        let can_change = ["env", "env_options", "eval.max_steps"];
        let (config, key, mut player) = play.prepare(run, source.policy_of(run)?, &can_change)?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut plan = EvaluationPlan::new(*episodes as usize);
        (plan.max_steps, plan.longest_seen) =
            (config.settings.eval.max_steps, run.longest_episode());
        let factory = config.env_factory().with_threads(cores);
        let played = plan.play(&factory, key, |seen, starts| Some(player.act(seen, starts)));
        let played = played.map_err(Failure::run)?.expect("there were always actions");
        let (run, mean, std, length) =
            (run.path().display(), played.mean_return(), played.std_return(), played.mean_length());
        let [low, high] =
            [-1.96, 1.96].map(|errors| mean + errors * std / f64::from(*episodes).sqrt());
        let cut = cut_episodes(played.cut);
        print(match (json, episodes) {
            (true, _) => json!({
                "run": run.to_string(), "episodes": episodes, "eval_return": mean, "std": std,
                "interval": [low, high], "mean_length": length, "cut_episodes": played.cut,
            })
            .to_string(),
            (false, 1) => format!("{run}: return {mean:.2}{cut} in one episode of {length} steps"),
            (false, _) => format!(
                "{run}: mean return {mean:.2} (95% interval {low:.2} to {high:.2}), deviation \
                 {std:.2}, over {episodes} episodes of {length:.1} steps{cut}"
            ),
        })
    };
    with_runs(registry, &find(&source.run)?, |runs| runs.iter().try_for_each(score))
}

pub(super) fn render(registry: &Registry, arguments: &RenderArguments) -> Result<(), Failure> {
    let RenderArguments { source, out, steps, play } = arguments;
    let run = Run::open(registry, only_run(&source.run)?)?;
    let out = out.clone().unwrap_or_else(|| run.path().join("episode.gif"));
    check_not_a_runs_file(&out)?;
    let (config, key, mut player) =
        play.prepare(&run, source.policy_of(&run)?, &["env", "env_options"])?;
    let frames =
        config.env_factory().film(key, *steps as usize, |seen, starts| player.act(seen, starts));
    let gif = frames.and_then(|frames| to_gif(&frames));
    let gif = gif.map_err(|cause| Failure::run(format!("{}: {cause}", run.config().env_name())))?;
    write_file(&out, gif)?;
    print(out.display())
}

pub(super) fn export(
    registry: &Registry,
    ExportArguments { source, format, out }: &ExportArguments,
) -> Result<(), Failure> {
    check_not_a_runs_file(out)?;
    let policy = source.policy_of(&Run::open(registry, only_run(&source.run)?)?)?;
    let is_named_so =
        out.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("safetensors"));
    match format.unwrap_or(if is_named_so { Format::Safetensors } else { Format::Onnx }) {
        Format::Onnx => write_file(out, to_onnx(&policy).map_err(Failure::bad_input)?)?,
        Format::Safetensors => policy.save(out).map_err(crate::RunError::Write)?,
    }
    print(out.display())
}
