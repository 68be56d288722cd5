//! The report's plots, as SVG.

use plotters::coord::ranged1d::{Ranged, ValueFormatter};
use plotters::prelude::*;

use crate::place::Place;
use crate::plan::{self, PLOTTED, Section, Tool};
use crate::results::{Call, Case, Results};
use crate::tables::{calls, size, time};

/// Plots that share a heading and a legend.
pub struct Figure {
    pub title: String,
    pub note: String,
    pub plots: Vec<String>,
}

/// A tool's label, colour, and whether its line is dashed. The colours stay apart for colour-blind
/// readers.
pub fn style(tool: Tool) -> (&'static str, RGBColor, bool) {
    match tool {
        Tool::Rankwire => ("Rankwire, automatic", RGBColor(0, 114, 178), false),
        Tool::Linear => ("Rankwire, linear", RGBColor(204, 121, 167), false),
        Tool::Binomial => ("Rankwire, binomial", RGBColor(0, 158, 115), false),
        Tool::OpenMpi => ("Open MPI, default", RGBColor(213, 94, 0), true),
        Tool::Tuned => ("Open MPI, tuned by hand", RGBColor(60, 60, 60), true),
    }
}

pub fn all(results: &Results) -> anyhow::Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (place, section) in
        Place::ALL.into_iter().flat_map(|place| [(place, Section::Sizes), (place, Section::Ranks)])
    {
        let calls = calls(results, section, place);
        let Some(first) = calls.first() else { continue };
        let (title, note) = match section {
            Section::Sizes => (
                format!("Time against size: {}, {} ranks", place.title(), first.ranks),
                "The size is the whole message for bcast, and one rank's block for scatter and \
                 gather. Both axes are logarithmic, and lower is faster."
                    .into(),
            ),
            _ => (
                format!("Time against ranks: {}", place.title()),
                format!(
                    "One array of {} doubles ({}) is broadcast whole, or scattered and gathered in \
                     equal parts. Lower is faster.",
                    plan::large_array(place) / 8,
                    size(plan::large_array(place)),
                ),
            ),
        };
        let mut plots = Vec::new();
        for op in PLOTTED {
            let calls: Vec<_> = calls.iter().filter(|call| call.op == op).collect();
            if !calls.is_empty() {
                plots.push(plot(results, &calls)?);
            }
        }
        figures.push(Figure { title, note, plots });
    }
    Ok(figures)
}

/// One line for each tool, through one operation's calls.
fn plot(results: &Results, calls: &[&Call]) -> anyhow::Result<String> {
    let by_size = calls[0].section == Section::Sizes;
    let x = |call: &Call| if by_size { call.bytes.ilog2() as i32 } else { call.ranks as i32 };
    let lines = Tool::ALL.map(|tool| {
        let seconds = |call: &Call| results.seconds(&Case::Messages(call.clone()), tool.name());
        (tool, calls.iter().filter_map(|call| Some((x(call), seconds(call)?))).collect::<Vec<_>>())
    });
    let times = || lines.iter().flat_map(|(_, points)| points).map(|point| point.1);
    let (least, most) = (times().fold(f64::MAX, f64::min).max(1e-9), times().fold(1e-9, f64::max));

    let ticks: Vec<i32> = calls.iter().map(|call| x(call)).collect();
    let xs = (ticks[0] - 1..ticks[ticks.len() - 1] + 1).with_key_points(ticks);
    let op = &calls[0].op;
    if by_size {
        let ys: LogCoord<f64> = (least / 2.0..most * 2.0).log_scale().into();
        draw(op, &lines, xs, ys, "size", &|&power| size(1 << power))
    } else {
        let ys = plotters::coord::types::RangedCoordf64::from(0.0..most * 1.08);
        draw(op, &lines, xs, ys, "ranks", &|ranks| ranks.to_string())
    }
}

fn draw(
    title: &str,
    lines: &[(Tool, Vec<(i32, f64)>)],
    xs: impl Ranged<ValueType = i32> + ValueFormatter<i32>,
    ys: impl Ranged<ValueType = f64> + ValueFormatter<f64>,
    x_name: &str,
    x_label: &dyn Fn(&i32) -> String,
) -> anyhow::Result<String> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (400, 340)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .caption(title, ("sans-serif", 20))
            .margin(8)
            .x_label_area_size(42)
            .y_label_area_size(62)
            .build_cartesian_2d(xs, ys)?;
        (chart.configure_mesh())
            .max_light_lines(0)
            .bold_line_style(RGBColor(225, 225, 225))
            .label_style(("sans-serif", 15))
            .x_desc(x_name)
            .x_label_formatter(x_label)
            .y_labels(8)
            .y_label_formatter(&|&seconds| {
                if seconds == 0.0 { "0".into() } else { time(seconds * 1.000_001) }
            })
            .draw()?;
        // Rankwire's own choice is drawn last, on top.
        for (tool, points) in lines.iter().rev() {
            let (_, colour, dashed) = style(*tool);
            let stroke = colour.stroke_width(if *tool == Tool::Rankwire { 3 } else { 2 });
            match dashed {
                true => chart.draw_series(DashedLineSeries::new(points.clone(), 6, 4, stroke))?,
                false => chart.draw_series(LineSeries::new(points.clone(), stroke))?,
            };
            chart
                .draw_series(points.iter().map(|&point| Circle::new(point, 3, colour.filled())))?;
        }
        area.present()?;
    }
    Ok(svg)
}
