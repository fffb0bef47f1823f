//! A report's figures, as SVG.

use std::ops::Range;

use keyfold_rl::Fault;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{DIAGNOSTICS, Point, Report, Summary, span};

type Drawn = Result<(), Fault>;
type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: u32 = 760;
const PLOT_HEIGHT: u32 = 380;
const ROW_HEIGHT: u32 = 24;
const FONT: (&str, u32) = ("sans-serif", 16);
const GRID: RGBColor = RGBColor(232, 232, 232);
/// Okabe and Ito's colours stay distinct for colour-blind readers. Grey replaces their yellow.
const COLORS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(150, 150, 150),
];

fn svg(height: u32, draw: impl FnOnce(&Area) -> Drawn) -> Result<String, Fault> {
    let mut text = String::new();
    let area = SVGBackend::with_string(&mut text, (WIDTH, height)).into_drawing_area();
    area.fill(&WHITE)?;
    draw(&area)?;
    area.present()?;
    drop(area);
    Ok(text)
}

fn tick(&value: &f64) -> String {
    let (scaled, unit) = match value.abs() {
        1e6.. => (value / 1e6, "M"),
        1e3.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    format!("{}{unit}", (scaled * 1e9).round() / 1e9 + 0.0)
}

fn shortened(name: &str, most: usize) -> String {
    if name.chars().count() <= most {
        name.to_owned()
    } else {
        name.chars().take(most - 1).chain(['…']).collect()
    }
}

impl Report {
    /// The groups that plots show. If there are more groups than colours, plots show the best by
    /// IQM.
    fn shown(&self) -> Vec<&Summary> {
        let mut shown: Vec<&Summary> = self.groups.iter().collect();
        if shown.len() > COLORS.len() {
            let signed_iqm = |group: &Summary| self.goal.signed(group.iqm.value);
            shown.sort_by(|a, b| signed_iqm(b).total_cmp(&signed_iqm(a)));
            shown.truncate(COLORS.len());
        }
        shown
    }

    /// A plot of each of the diagnostics that some group has logged.
    pub(super) fn diagnostic_plots(&self) -> Result<Vec<String>, Fault> {
        let shown = self.shown();
        let plot = |(at, name): (usize, &&str)| {
            let points = || shown.iter().flat_map(|group| &group.diagnostics[at]);
            let steps = 0.0..points().map(|point| point.at).reduce(f64::max)?.max(1.0);
            let values = span(points().map(|point| point.estimate.value));
            let axes = [(steps, "Environment steps"), (values, &format!("IQM of {name}"))];
            Some(lines(&shown, axes, |group| &group.diagnostics[at]))
        };
        DIAGNOSTICS.iter().enumerate().filter_map(plot).collect()
    }

    /// The name and the contents of each plot.
    pub(super) fn plots(&self) -> Result<[(&'static str, String); 3], Fault> {
        let shown = self.shown();
        let points = || shown.iter().flat_map(|group| &group.curve);
        let steps = 0.0..points().map(|point| point.at).fold(1.0, f64::max);
        let values = span(points().flat_map(|point| [point.estimate.low, point.estimate.high]));
        let curves =
            [(steps, "Environment steps"), (values, &format!("IQM of {}", self.curve_metric))];

        let ends = &shown[0].profile;
        let score = format!("Final {}", self.metric);
        let profiles = [
            (ends[0].at..ends[ends.len() - 1].at, &*score),
            (-0.02..1.02, "Share of runs above it"),
        ];
        Ok([
            ("curves", lines(&shown, curves, |group| &group.curve)?),
            ("intervals", intervals(&shown, &score)?),
            ("profiles", lines(&shown, profiles, |group| &group.profile)?),
        ])
    }
}

/// A line in a band for each group, over a legend.
fn lines(
    groups: &[&Summary],
    [x, y]: [(Range<f64>, &str); 2],
    points: impl Fn(&Summary) -> &[Point],
) -> Result<String, Fault> {
    svg(PLOT_HEIGHT + ROW_HEIGHT * groups.len() as u32 + 8, |area| {
        let (plot, legend) = area.split_vertically(PLOT_HEIGHT);
        let mut chart = ChartBuilder::on(&plot)
            .margin(12)
            .margin_right(28)
            .x_label_area_size(48)
            .y_label_area_size(72)
            .build_cartesian_2d(x.0, y.0)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(x.1)
            .y_desc(y.1)
            .x_labels(8)
            .y_labels(7)
            .x_label_formatter(&tick)
            .y_label_formatter(&tick);
        mesh.label_style(FONT).max_light_lines(0).bold_line_style(GRID).draw()?;

        let edge = |group, of: fn(&Point) -> f64| {
            points(group).iter().map(move |point| (point.at, of(point)))
        };
        // Many bands on top of each other would hide the lines.
        let opacity = (0.48 / groups.len() as f64).min(0.16);
        for (group, color) in groups.iter().zip(COLORS) {
            let outline = edge(group, |point| point.estimate.low)
                .chain(edge(group, |point| point.estimate.high).rev());
            chart.draw_series([Polygon::new(outline.collect::<Vec<_>>(), color.mix(opacity))])?;
        }
        for (row, (group, color)) in (0..).zip(groups.iter().zip(COLORS)) {
            let line: Vec<_> = edge(group, |point| point.estimate.value).collect();
            if let [only] = line[..] {
                chart.draw_series([Circle::new(only, 4, color.filled())])?;
            }
            chart.draw_series([PathElement::new(line, color.stroke_width(2))])?;
            let middle = ROW_HEIGHT as i32 * row + 12;
            legend.draw(&PathElement::new([(84, middle), (112, middle)], color.stroke_width(3)))?;
            legend.draw_text(
                &shortened(&group.name, 90),
                &TextStyle::from(FONT).pos(Pos::new(HPos::Left, VPos::Center)),
                (120, middle),
            )?;
        }
        Ok(())
    })
}

/// For each group, its IQM in its interval and a dot for each run, under its name.
fn intervals(groups: &[&Summary], score: &str) -> Result<String, Fault> {
    let rows = groups.len() as f64;
    let scores = span(groups.iter().flat_map(|group| &group.runs).map(|run| run.score));
    svg(2 * ROW_HEIGHT * groups.len() as u32 + 72, |area| {
        let mut chart = ChartBuilder::on(area)
            .margin(12)
            .margin_right(28)
            .margin_left(28)
            .x_label_area_size(48)
            .build_cartesian_2d(scores.clone(), -rows..0.0)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(format!("{score}: the IQM, its interval, and each run"))
            .x_labels(8)
            .x_label_formatter(&tick);
        mesh.disable_y_mesh().label_style(FONT).max_light_lines(0).bold_line_style(GRID).draw()?;
        for (row, (group, color)) in groups.iter().zip(COLORS).enumerate() {
            let y = -0.68 - row as f64;
            let iqm = group.iqm;
            chart.draw_series([Text::new(
                shortened(&group.name, 100),
                (scores.start, y + 0.6),
                FONT,
            )])?;
            chart.draw_series([Rectangle::new(
                [(iqm.low, y - 0.17), (iqm.high, y + 0.17)],
                color.mix(0.3).filled(),
            )])?;
            chart.draw_series(
                group
                    .runs
                    .iter()
                    .map(|run| Circle::new((run.score, y), 3, color.mix(0.6).filled())),
            )?;
            chart.draw_series([PathElement::new(
                [(iqm.value, y - 0.24), (iqm.value, y + 0.24)],
                color.stroke_width(3),
            )])?;
        }
        Ok(())
    })
}
