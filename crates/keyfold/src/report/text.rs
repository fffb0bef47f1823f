//! A report for a terminal.

use indicatif::HumanCount;

use super::{Report, span};
use crate::stats::Estimate;
use crate::{Ending, Goal};

/// `value` to about four significant digits.
pub(crate) fn figure(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        ..1e-3 | 1e7.. => format!("{value:.2e}"),
        ..10.0 => format!("{value:.3}"),
        ..100.0 => format!("{value:.2}"),
        _ => format!("{value:.1}"),
    }
}

fn with_interval(Estimate { value, low, high }: Estimate) -> String {
    format!("{} [{}, {}]", figure(value), figure(low), figure(high))
}

/// Rows in aligned columns.
pub(crate) fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(200)
    };
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    let line = |row: &Vec<String>| {
        row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  ")).collect::<String>()
    };
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

impl Report {
    /// The table of scores, with a row of headings.
    pub(super) fn score_rows(&self) -> Vec<Vec<String>> {
        let rows = self.groups.iter().map(|group| {
            let estimates = [group.iqm, group.mean, group.median].map(with_interval);
            let ends = [
                (group.diverged, Ending::Diverged),
                (group.failed, Ending::Failed),
                (group.stopped, Ending::Stopped),
            ];
            let ends =
                ends.iter().filter(|end| end.0 > 0).map(|(count, how)| format!(", {count} {how}"));
            [group.tag.clone(), group.runs.len().to_string() + &ends.collect::<String>()]
                .into_iter()
                .chain(estimates)
                .collect()
        });
        [["Group", "Runs", "IQM", "Mean", "Median"].map(String::from).into()]
            .into_iter()
            .chain(rows)
            .collect()
    }

    /// The table of comparisons, with a row of headings.
    pub(super) fn comparison_rows(&self) -> Vec<Vec<String>> {
        let rows = self.comparisons.iter().map(|pair| {
            let [better, worse] = pair.positions.map(|at| self.groups[at].tag.clone());
            vec![better, worse, with_interval(pair.probability)]
        });
        let verb =
            if self.goal == Goal::Max { "scores above one of" } else { "scores below one of" };
        [["A run of", verb, "with probability"].map(String::from).into()]
            .into_iter()
            .chain(rows)
            .collect()
    }

    /// Each group's letters and name, if the tables have only the letters.
    pub(super) fn lettered_names(&self) -> impl Iterator<Item = String> {
        let lettered = self.groups.iter().filter(|group| group.tag != group.legend);
        lettered.map(|group| format!("{}: {}", group.tag, group.name))
    }

    pub(super) fn caveats(&self) -> impl Iterator<Item = String> {
        let unfinished = match &self.unfinished[..] {
            [first, _, _, _, _, _, ..] => vec![format!(
                "{} runs are left out, {first} first: they are unfinished",
                self.unfinished.len()
            )],
            few => few.iter().map(|run| format!("{run} is left out: it is unfinished")).collect(),
        };
        unfinished.into_iter().chain(self.notes.iter().cloned())
    }

    pub fn to_text(&self) -> String {
        let mut parts =
            vec![format!("Final {}, with 95% intervals", self.metric), table(&self.score_rows())];
        parts.extend(self.lettered_names().reduce(|all, line| all + "\n" + &line));
        parts.extend((!self.comparisons.is_empty()).then(|| table(&self.comparison_rows())));
        parts.extend(
            self.caveats()
                .map(|caveat| format!("note: {caveat}"))
                .reduce(|all, line| all + "\n" + &line),
        );
        parts.join("\n\n")
    }

    /// The first group's learning curve, with its band, in characters. It needs two points.
    pub fn to_chart(&self) -> Option<String> {
        const ROWS: usize = 10;
        const COLUMNS: usize = 64;
        let curve @ [first, .., last] = &self.groups[0].curve[..] else { return None };
        let range = span(curve.iter().flat_map(|point| [point.estimate.low, point.estimate.high]));
        let level =
            |value: f64| ((value - range.start) / (range.end - range.start) * ROWS as f64) as usize;
        let cell = |row: usize, column: usize| {
            let at = first.at + (last.at - first.at) * column as f64 / (COLUMNS - 1) as f64;
            let after = curve.partition_point(|point| point.at < at).clamp(1, curve.len() - 1);
            let left = &curve[after - 1];
            let right = &curve[after];
            let between = |of: fn(&Estimate) -> f64| {
                level(
                    of(&left.estimate)
                        + (of(&right.estimate) - of(&left.estimate)) * (at - left.at)
                            / (right.at - left.at),
                )
            };
            match row {
                _ if row == between(|point| point.value) => '•',
                _ if (between(|point| point.low)..=between(|point| point.high)).contains(&row) => {
                    '·'
                }
                _ => ' ',
            }
        };
        let line = |row: usize| {
            let middle = range.start + (range.end - range.start) * (row as f64 + 0.5) / ROWS as f64;
            let label = if row.is_multiple_of(3) { figure(middle) } else { String::new() };
            format!(
                "{label:>9} │{}\n",
                (0..COLUMNS).map(|column| cell(row, column)).collect::<String>().trim_end()
            )
        };
        let [from, to] = [first, last].map(|point| HumanCount(point.at as u64).to_string());
        let lines = (0..ROWS).rev().map(line).collect::<String>();
        let axis = "─".repeat(COLUMNS);
        Some(format!(
            "IQM of {}\n{lines}{:>10}└{axis}\n{:>11}{from:<32}{:>32}",
            self.curve_metric,
            "",
            "",
            to + " steps"
        ))
    }
}
