//! Pages that stand alone: no script, and nothing fetched. All text goes through `escape`.

use crate::domain::text::visible;

pub fn escape(text: &str) -> String {
    visible(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&#39;")
}

pub fn document(title: &str, body: &str) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\
         <title>{}</title><style>{}</style></head>\n<body>{body}</body></html>\n",
        escape(title),
        include_str!("page.css")
    )
}

pub fn heading(title: &str, subtitle: &str) -> String {
    format!("<h1>{}</h1><p class=\"soft\">{}</p>", escape(title), escape(subtitle))
}

/// `inner` is markup already.
pub fn section(title: &str, alarm: bool, inner: &str) -> String {
    format!("<section{}><h2>{}</h2>{inner}</section>\n", if alarm { " class=\"alarm\"" } else { "" }, escape(title))
}

pub fn paragraphs(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    lines.into_iter().map(|line| format!("<p>{}</p>", escape(line.as_ref()))).collect()
}

/// Each tile's figure, its label, and whether it is bad news.
pub fn tiles(tiles: &[(String, &str, bool)]) -> String {
    let tile = |(figure, label, alarm): &(String, &str, bool)| {
        format!(
            "<div class=\"tile{}\"><b>{}</b>{}</div>",
            if *alarm { " alarm" } else { "" },
            escape(figure),
            escape(label)
        )
    };
    format!("<div class=\"tiles\">{}</div>", tiles.iter().map(tile).collect::<String>())
}

/// The first row is the header.
pub fn table(rows: &[Vec<String>]) -> String {
    let Some((header, body)) = rows.split_first().filter(|(_, body)| !body.is_empty()) else {
        return "<p class=\"soft\">None.</p>".to_owned();
    };
    // On a phone, a wide table's rows are stacked, each cell beside its label.
    let cell = |(cell, label): (&String, &String)| {
        format!(
            "<td data-label=\"{}\"{}>{}</td>",
            escape(label),
            if cell.len() > 48 { " class=\"long\"" } else { "" },
            escape(cell)
        )
    };
    let head: String = header.iter().map(|label| format!("<th>{}</th>", escape(label))).collect();
    let body: String =
        body.iter().map(|row| format!("<tr>{}</tr>\n", row.iter().zip(header).map(cell).collect::<String>())).collect();
    format!(
        "<table{}><thead><tr>{head}</tr></thead>{body}</table>",
        if header.len() > 4 { " class=\"wide\"" } else { "" }
    )
}

pub fn folded(summary: &str, inner: &str) -> String {
    format!("<details><summary>{}</summary>{inner}</details>", escape(summary))
}
