//! `keyfold sweep`.

use std::path::PathBuf;

use super::pool::{PoolArguments, Shard};
use super::{Failure, print, tell};
use crate::report::{figure, table};
use crate::sweep::{Conclusion, Fresh, Standing, Sweep};
use crate::{Registry, Run, RunError, Work};

const ROWS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A YAML file with `base` and `space`
    file: PathBuf,
    /// The sweep's folder [default: the runs/<file>-<n> that has this sweep, or the next free one]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Train only every Nth trial, from the Ith on, beside other processes with the same --out
    #[arg(long, value_name = "I/N", value_parser = Shard::parse, requires = "out")]
    shard: Option<Shard>,
    #[command(flatten)]
    pool: PoolArguments,
}

pub(super) fn run(
    registry: &Registry,
    Arguments { file, out, shard, pool }: &Arguments,
) -> Result<(), Failure> {
    let no_functions = || Ok::<_, RunError>(Default::default());
    let sweep = Sweep::begin(registry, &file.as_path().into(), out.clone(), no_functions);
    advance(sweep.map_err(Failure::bad_input)?, pool, shard.unwrap_or(Shard::ALL))
}

/// Takes a sweep as far as this process can. The shard divides only the first rung.
pub(super) fn advance(mut sweep: Sweep, pool: &PoolArguments, shard: Shard) -> Result<(), Failure> {
    let climb = |sweep: &Sweep, runs: &mut [Run], rung| {
        pool.work_on(runs, |run| Work::Trial(sweep.target(run.config(), rung)))
    };
    match sweep.search(|trial| shard.has(trial), climb, tell)? {
        Some(conclusion) if pool.json => print(sweep.describe(&conclusion)),
        Some(conclusion) => print_table(&sweep, conclusion),
        None => {
            tell("this share is done; the process that finishes last goes on with the sweep");
            Ok(())
        }
    }
}

fn print_table(sweep: &Sweep, conclusion: Conclusion) -> Result<(), Failure> {
    let Conclusion { ranking, config, is_out_of_reach, fresh } = conclusion;
    let plan = &sweep.plan;
    let winner = ranking[0].0.trial;
    let config = config.display();
    let row = |&(Standing { trial, score, lost }, rung): &(Standing, u32)| {
        let score = match score {
            Some(score) => figure(score[0]),
            None if lost > 0 => format!("{lost} diverged or failed"),
            None => "none".into(),
        };
        vec![trial.to_string(), (rung + 1).to_string(), score, sweep.trials[trial].join(", ")]
    };
    let headings = ["Trial", "Rungs", "IQM", "Settings"].map(String::from).to_vec();
    let rows: Vec<_> =
        [headings].into_iter().chain(ranking.iter().take(ROWS_SHOWN).map(row)).collect();

    let Fresh { iqm, seeds, diverged, failed, unreached } = fresh;
    let verdict = iqm.map_or("no score".into(), |iqm| {
        format!("IQM {} [{}, {}]", figure(iqm.value), figure(iqm.low), figure(iqm.high))
    });
    let mut lines = vec![format!("Trial {winner} wins. On {seeds} fresh seeds it has {verdict}.")];
    if is_out_of_reach {
        lines.insert(
            0,
            "No trial reached the threshold, so the metric's final value decides.".into(),
        );
    }
    let never = format!(
        "never reached the threshold, and count as {} steps",
        sweep.never(plan.halving.rungs - 1)
    );
    let worst = "and count as the worst result";
    for (count, what) in [
        (diverged, format!("diverged, {worst}")),
        (failed, format!("failed, {worst}")),
        (unreached, never),
    ] {
        lines.extend((count > 0).then(|| format!("{count} of the {seeds} {what}.")));
    }
    let objective = plan.objective.describe();
    let table = table(&rows);
    let lines = lines.join("\n");
    print(format!("By {objective}\n\n{table}\n\n{lines}\nIts config is {config}"))
}
