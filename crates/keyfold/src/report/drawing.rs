//! What all figures share: the canvas, axes, colours and legends.

use std::fmt::Write;
use std::ops::Range;

use keyfold_rl::Fault;
use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

pub(super) type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub(super) type Chart<'a, 'b> =
    ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

pub(super) const FONT: (&str, u32) = ("sans-serif", 16);
pub(super) const GRID: RGBColor = RGBColor(232, 232, 232);
pub(super) const LINE_HEIGHT: u32 = 19;
/// No font is measured, so text is laid out by this generous width of a character.
pub(super) const CHARACTER_WIDTH: u32 = 7;
/// The width of a legend's sample of a line, with the gaps on both sides.
const SAMPLE_WIDTH: u32 = 40;
/// Okabe and Ito's colours stay distinct for colour-blind readers. Grey replaces their yellow.
pub(super) const COLORS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(150, 150, 150),
];

/// An SVG of `size` pixels. `draw` returns any further elements, which go on top.
pub(super) fn svg(
    size: (u32, u32),
    draw: impl FnOnce(&Area) -> Result<String, Fault>,
) -> Result<String, Fault> {
    let mut text = String::new();
    let area = SVGBackend::with_string(&mut text, size).into_drawing_area();
    area.fill(&WHITE)?;
    let on_top = draw(&area)?;
    area.present()?;
    drop(area);
    text.insert_str(text.rfind("</svg>").ok_or("the figure has no end")?, &on_top);
    Ok(text)
}

/// A short label for a value on an axis.
pub(super) fn tick(&value: &f64) -> String {
    let (scaled, unit) = match value.abs() {
        0.0 => return "0".into(),
        1e12.. | ..1e-4 => {
            let rounded: f64 = format!("{value:.5e}").parse().unwrap_or(value);
            return format!("{rounded:e}");
        }
        1e9.. => (value / 1e9, "G"),
        1e6.. => (value / 1e6, "M"),
        1e3.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    format!("{}{unit}", (scaled * 1e9).round() / 1e9)
}

/// `text` in lines that fit in `width` pixels. A line ends after a comma or a space where it can.
pub(super) fn wrapped(text: &str, width: u32) -> Vec<String> {
    let most = (width / CHARACTER_WIDTH).max(8) as usize;
    let mut lines = vec![String::new()];
    for word in text.split_inclusive([' ', ',']) {
        for piece in Vec::from_iter(word.chars()).chunks(most) {
            match lines.last_mut().filter(|line| line.chars().count() + piece.len() <= most) {
                Some(line) => line.extend(piece),
                None => lines.push(piece.iter().collect()),
            }
        }
    }
    lines
}

/// One axis of a plot.
pub(super) struct Axis<'a> {
    pub range: Range<f64>,
    pub label: &'a str,
}

/// Draws the axes and the grid. `x_tick` labels a value on the x axis.
pub(super) fn axes<'a, 'b>(
    area: &'a Area<'b>,
    [x, y]: [&Axis; 2],
    title: Option<&str>,
    x_tick: &dyn Fn(&f64) -> String,
) -> Result<Chart<'a, 'b>, Fault> {
    let (width, height) = area.dim_in_pixel();
    let y_labels = (height / 55).clamp(3, 8) as usize;
    let ticks = RangedCoordf64::from(y.range.clone()).key_points(y_labels);
    let widest = ticks.iter().map(|value| tick(value).len()).max().unwrap_or(1) as u32;
    let mut builder = ChartBuilder::on(area);
    builder.margin(8).margin_right(20).x_label_area_size(42).y_label_area_size(32 + 8 * widest);
    title.inspect(|title| _ = builder.caption(title, FONT));
    let mut chart = builder.build_cartesian_2d(x.range.clone(), y.range.clone())?;
    let mut mesh = chart.configure_mesh();
    mesh.x_desc(x.label).x_labels((width / 60).clamp(3, 10) as usize).x_label_formatter(x_tick);
    mesh.y_desc(y.label).y_labels(y_labels).y_label_formatter(&tick);
    mesh.label_style(FONT).max_light_lines(0).bold_line_style(GRID).draw()?;
    Ok(chart)
}

/// Lines and bands inside a chart's axes.
///
/// Plotters rounds points to pixels, and moves points outside the limits onto the border. So these
/// shapes are written here, in an inner SVG that clips them.
pub(super) struct Shapes {
    pixels: (Range<i32>, Range<i32>),
    values: [Range<f64>; 2],
    elements: String,
}

impl Shapes {
    pub fn new(chart: &Chart) -> Self {
        let pixels = chart.plotting_area().get_pixel_range();
        Self { pixels, values: [chart.x_range(), chart.y_range()], elements: String::new() }
    }

    fn size(&self) -> [f64; 2] {
        [&self.pixels.0, &self.pixels.1].map(|range| f64::from(range.end - range.start - 1))
    }

    fn add(&mut self, tag: &str, points: impl Iterator<Item = (f64, f64)>, style: &str) {
        let [width, height] = self.size();
        let share = |value: f64, range: &Range<f64>| {
            ((value - range.start) / (range.end - range.start)).clamp(-1e4, 1e4)
        };
        let pixel = |(x, y)| {
            let [x, y] = [share(x, &self.values[0]), 1.0 - share(y, &self.values[1])];
            format!("{:.2},{:.2} ", x * width, y * height)
        };
        let points: String = points.map(pixel).collect();
        _ = writeln!(self.elements, "<{tag} points=\"{points}\" {style}/>");
    }

    pub fn band(
        &mut self,
        outline: impl Iterator<Item = (f64, f64)>,
        color: RGBColor,
        opacity: f64,
    ) {
        self.add("polygon", outline, &format!("fill=\"{}\" opacity=\"{opacity}\"", hex(color)));
    }

    /// A line through `points`. A single point is a dot.
    pub fn line(&mut self, points: &[(f64, f64)], color: RGBColor) {
        let width = if points.len() == 1 { 8 } else { 2 };
        let style = format!(
            "fill=\"none\" stroke=\"{}\" stroke-width=\"{width}\" stroke-linecap=\"round\" stroke-linejoin=\"round\"",
            hex(color)
        );
        self.add("polyline", points.iter().chain(points.last()).copied(), &style);
    }

    pub fn to_svg(&self) -> String {
        let (x, y) = (self.pixels.0.start, self.pixels.1.start);
        let [width, height] = self.size();
        format!(
            "<svg x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"{height}\">\n{}</svg>\n",
            self.elements
        )
    }
}

fn hex(RGBColor(red, green, blue): RGBColor) -> String {
    format!("#{red:02X}{green:02X}{blue:02X}")
}

/// The names of the lines in [`COLORS`]. Short names share a row, and long names are wrapped.
pub(super) struct Legend {
    /// Each name's lines, and where its sample starts.
    entries: Vec<(Vec<String>, (i32, i32))>,
    pub height: u32,
}

impl Legend {
    pub fn new(names: &[String], width: u32) -> Self {
        let mut entries = Vec::new();
        let mut left = width;
        let mut bottom = 0;
        let mut top = 0;
        for name in names {
            let lines = wrapped(name, width - SAMPLE_WIDTH);
            let own = SAMPLE_WIDTH + CHARACTER_WIDTH * name.chars().count() as u32;
            if left + own > width {
                left = 0;
                top = bottom;
                bottom += LINE_HEIGHT * lines.len() as u32;
            }
            entries.push((lines, (left as i32 + 12, (top + LINE_HEIGHT / 2) as i32)));
            left += own;
        }
        Self { entries, height: bottom + 4 }
    }

    pub fn draw(&self, area: &Area) -> Result<(), Fault> {
        let style = TextStyle::from(FONT).pos(Pos::new(HPos::Left, VPos::Center));
        for (&(ref lines, (x, y)), color) in self.entries.iter().zip(COLORS) {
            area.draw(&PathElement::new([(x, y), (x + 22, y)], color.stroke_width(3)))?;
            for (row, line) in (0..).zip(lines) {
                area.draw_text(line, &style, (x + 28, y + row * LINE_HEIGHT as i32))?;
            }
        }
        Ok(())
    }
}
