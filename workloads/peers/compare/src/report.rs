//! The tables as Markdown, and the tables and plots as one HTML page that needs no other file.

use plotters::style::RGBColor;

use crate::plan::Tool;
use crate::plot::{self, Figure};
use crate::results::Results;
use crate::tables::Table;

const STYLE: &str = "
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 1220px;
       margin: 2em auto; padding: 0 1em }
h2 { margin: 1.8em 0 0.2em }
p { color: #555; margin: 0.2em 0 0.8em; max-width: 55em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 0.25em 0.9em; border-bottom: 1px solid #ddd; text-align: right; white-space: nowrap }
th:nth-child(-n+2), td:nth-child(-n+2) { text-align: left }
tr.missed { background: #fdecea }
.legend span { margin-right: 1.5em; white-space: nowrap }
.legend i { display: inline-block; width: 2em; margin-right: 0.4em; vertical-align: middle }
";

fn hardware(results: &Results) -> String {
    match &*results.machine {
        "" => String::new(),
        machine => format!(
            "Measured on {machine}. On one host and in the lab, all ranks share these cores."
        ),
    }
}

pub fn markdown(results: &Results, tables: &[Table]) -> String {
    let line = |cells: Vec<&str>| {
        let cells: Vec<_> = cells.iter().map(|cell| cell.replace('|', "\\|")).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    let mut text = hardware(results) + "\n";
    for table in tables {
        text += &format!("\n## {}\n\n{}\n\n", table.title, table.note);
        text += &line(table.heads.to_vec());
        text += &line(vec!["---"; table.heads.len()]);
        text.extend(table.rows.iter().map(|row| line(row.iter().map(String::as_str).collect())));
    }
    text
}

pub fn html(results: &Results, tables: &[Table], figures: &[Figure]) -> String {
    let title = "Rankwire beside its peers";
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width\">\
         <title>{title}</title><style>{STYLE}</style>\n<h1>{title}</h1>{}\n",
        element("p", &hardware(results)),
    );
    for table in tables {
        page.extend([element("h2", table.title), element("p", table.note), "<table><tr>".into()]);
        page.extend(table.heads.iter().map(|head| element("th", head)));
        for row in &table.rows {
            let missed = row.last().is_some_and(|met| met == "no");
            page += if missed { "\n<tr class=\"missed\">" } else { "\n<tr>" };
            page.extend(row.iter().map(|cell| element("td", cell)));
        }
        page += "</table>\n";
    }
    for figure in figures {
        page.extend([element("h2", &figure.title), element("p", &figure.note), legend()]);
        page.extend(figure.plots.iter().map(|svg| svg.trim()));
    }
    page + "</html>\n"
}

fn legend() -> String {
    let entries = Tool::ALL.map(|tool| {
        let (label, RGBColor(r, g, b), dashed) = plot::style(tool);
        let line = if dashed { "dashed" } else { "solid" };
        format!("<span><i style=\"border-top: 3px {line} rgb({r},{g},{b})\"></i>{label}</span>")
    });
    format!("<div class=\"legend\">{}</div>\n", entries.join(" "))
}

fn element(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>", text.replace('&', "&amp;").replace('<', "&lt;"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::place::Place;
    use crate::plan::{self, Section};
    use crate::results::{Case, Sample};

    #[test]
    fn the_page_has_every_plot_and_keeps_text_as_text() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut results = Results::open(file.path()).unwrap();
        let calls =
            [Section::Sizes, Section::Ranks].map(|section| plan::calls(section, Place::Host, 8));
        let sort = Case::Workload { workload: "sort".into(), case: "<script>".into() };
        for case in calls.concat().into_iter().map(Case::Messages).chain([sort]) {
            let tool = "rankwire".into();
            results
                .add(Sample { case, tool, seconds: 0.5, peak_bytes: None, round: None })
                .unwrap();
        }
        let page = html(&results, &crate::tables::all(&results), &plot::all(&results).unwrap());
        assert_eq!(page.matches("<svg").count(), 6);
        assert!(page.contains("&lt;script>") && !page.contains("<script"));
    }
}
