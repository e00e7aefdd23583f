//! The parts of an HTML page that stands alone: it has no script, and fetches nothing.
//!
//! `maud` escapes markup. Every text also goes through `visible`, so that it cannot hide characters from the reader.

use crate::domain::text::visible;
use maud::{DOCTYPE, Markup, PreEscaped, html};

const STYLESHEET: &str = include_str!("page.css");
/// A cell that is longer than this may wrap anywhere.
const SHORT_CELL_BYTES_MAX: usize = 48;
/// On a phone, a table with more columns than this has its rows stacked, each cell beside its label.
const NARROW_TABLE_COLUMNS_MAX: usize = 4;

pub fn document(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE) "\n"
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width,initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (visible(title)) }
                style { (PreEscaped(STYLESHEET)) }
            }
            "\n"
            body { (body) }
        }
        "\n"
    };
    page.into_string()
}

pub fn heading(title: &str, subtitle: &str) -> Markup {
    html! {
        h1 { (visible(title)) }
        p.soft { (visible(subtitle)) }
    }
}

pub fn section(title: &str, content: Markup) -> Markup {
    let is_alarm = false;
    section_with_alarm(title, is_alarm, content)
}

/// A section that is outlined in red if `is_alarm`.
pub fn section_with_alarm(title: &str, is_alarm: bool, content: Markup) -> Markup {
    html! {
        section class=[is_alarm.then_some("alarm")] {
            h2 { (visible(title)) }
            (content)
        }
        "\n"
    }
}

pub fn paragraphs(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Markup {
    html! {
        @for line in lines {
            p { (visible(line.as_ref())) }
        }
    }
}

/// A headline figure.
pub struct Tile {
    pub figure: String,
    pub label: &'static str,
    /// Whether the figure is bad news.
    pub is_alarm: bool,
}

pub fn tiles(tiles: &[Tile]) -> Markup {
    html! {
        div.tiles {
            @for tile in tiles {
                div.tile.alarm[tile.is_alarm] {
                    b { (visible(&tile.figure)) }
                    (visible(tile.label))
                }
            }
        }
    }
}

/// The first row is the header. A table with no other rows is shown as "None."
pub fn table(rows: &[Vec<String>]) -> Markup {
    let Some((header, body)) = rows.split_first().filter(|(_, body)| !body.is_empty()) else {
        return html! { p.soft { "None." } };
    };
    let is_wide = header.len() > NARROW_TABLE_COLUMNS_MAX;
    html! {
        table class=[is_wide.then_some("wide")] {
            thead {
                tr {
                    @for label in header { th { (visible(label)) } }
                }
            }
            @for row in body {
                tr {
                    @for (text, label) in row.iter().zip(header) { (cell(text, label)) }
                }
                "\n"
            }
        }
    }
}

fn cell(text: &str, label: &str) -> Markup {
    let is_long = text.len() > SHORT_CELL_BYTES_MAX;
    html! {
        td data-label=(visible(label)) class=[is_long.then_some("long")] { (visible(text)) }
    }
}

/// Content that is hidden until the reader clicks the summary.
pub fn collapsed(summary: &str, content: Markup) -> Markup {
    html! {
        details {
            summary { (visible(summary)) }
            (content)
        }
    }
}
