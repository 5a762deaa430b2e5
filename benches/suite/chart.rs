//! The rates as an SVG bar chart.

use crate::contender::Contender;
use crate::figures::RATE;
use crate::results::Results;
use crate::statistics::{median, range};
use crate::workload::Case;

const BARS: [(Contender, &str); 3] = [
    (Contender::Muster, "#0072b2"),
    (Contender::KubeScheduler, "#e69f00"),
    (Contender::Bare, "#b0b0b0"),
];
const WIDTH: f64 = 760.0;
const LEFT: f64 = 190.0;
const LONGEST_BAR: f64 = 520.0;
const ROW: f64 = 13.0;

/// A bar is a median, and its line goes from the slowest run to the fastest. The names of cases
/// have nothing in them that XML would misread.
pub fn draw(cases: &[Case], results: &Results) -> String {
    let rates = |case: &Case| BARS.map(|(who, _)| results.values(&case.name, who, RATE));
    let fastest = cases.iter().flat_map(rates).flatten().fold(1.0, f64::max);
    let x = |rate: f64| LEFT + LONGEST_BAR * rate / fastest;

    let mut parts = vec![text(LEFT - 8.0, 10.0, "end", "pods a second")];
    for (column, (contender, colour)) in (0..).zip(BARS) {
        let left = LEFT + 130.0 * f64::from(column);
        parts.push(bar(left, left + ROW, 10.0, colour));
        parts.push(text(left + ROW + 5.0, 10.0, "start", contender));
    }
    let mut y = 10.0 + ROW;
    for case in cases {
        let rates = rates(case);
        if rates.iter().all(Vec::is_empty) {
            continue;
        }
        y += ROW;
        parts.push(text(LEFT - 8.0, y, "end", &case.name));
        for (rates, (_, colour)) in rates.iter().zip(BARS) {
            let Some(rate) = median(rates) else { continue };
            parts.push(bar(LEFT, x(rate), y, colour));
            let (least, most) = range(rates).unwrap_or((rate, rate));
            let (from, to, middle) = (x(least), x(most), y + ROW / 2.0);
            parts.push(format!(
                r#"<path d="M{from:.1} {middle}H{to:.1}" stroke="black"/>"#
            ));
            parts.push(text(to + 5.0, y, "start", format!("{rate:.0}")));
            y += ROW;
        }
    }
    let (height, parts) = (y + ROW, parts.join("\n"));
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
{parts}
</svg>
"#
    )
}

fn bar(left: f64, right: f64, top: f64, colour: &str) -> String {
    let (width, height) = (right - left, ROW - 1.0);
    format!(r#"<rect x="{left}" y="{top}" width="{width:.1}" height="{height}" fill="{colour}"/>"#)
}

fn text(x: f64, top: f64, anchor: &str, words: impl std::fmt::Display) -> String {
    let y = top + ROW - 3.0;
    format!(r#"<text x="{x:.1}" y="{y}" text-anchor="{anchor}">{words}</text>"#)
}
