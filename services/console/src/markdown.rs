//! Renders a comment. An agent repeats what it reads, so its text is as untrusted as a stranger's.

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd, html};

/// The sanitiser's time grows with the square of the nesting.
const MAX_DEPTH: usize = 64;

pub fn to_safe_html(text: &str) -> String {
    let parser = Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH);
    let events: Vec<_> = parser.map(as_in_a_comment).collect();
    if is_too_deep(&events) {
        return format!("<pre>{}</pre>", ammonia::clean_text(text));
    }
    let mut rendered = String::new();
    html::push_html(&mut rendered, events.into_iter());
    ammonia::Builder::default()
        .url_schemes(["http", "https", "mailto"].into())
        .url_relative(ammonia::UrlRelative::Deny)
        .set_tag_attribute_value("a", "target", "_blank")
        .clean(&rendered)
        .to_string()
}

/// HTML is shown as it was typed, and an image becomes a link, since loading one tells its host.
fn as_in_a_comment(event: Event<'_>) -> Event<'_> {
    match event {
        Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
        Event::Start(Tag::HtmlBlock) => Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)),
        Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::CodeBlock),
        Event::Start(Tag::Image { link_type, dest_url, title, id }) => {
            Event::Start(Tag::Link { link_type, dest_url, title, id })
        }
        Event::End(TagEnd::Image) => Event::End(TagEnd::Link),
        Event::SoftBreak => Event::HardBreak,
        other => other,
    }
}

fn is_too_deep(events: &[Event<'_>]) -> bool {
    let mut depth = 0;
    events.iter().any(|event| {
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
        depth > MAX_DEPTH
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markdown_is_rendered_and_html_stays_text() {
        for (text, html) in [
            ("**a** `Vec<T>`", "<p><strong>a</strong> <code>Vec&lt;T&gt;</code></p>\n"),
            ("a <img src=x onerror=y>", "<p>a &lt;img src=x onerror=y&gt;</p>\n"),
            ("<script>x</script>", "<pre><code>&lt;script&gt;x&lt;/script&gt;</code></pre>\n"),
        ] {
            assert_eq!(to_safe_html(text), html);
        }
    }

    #[test]
    fn only_web_links_lead_anywhere_and_nothing_is_loaded() {
        for text in ["[a](javascript:alert(1))", "[a](data:text/html,x)", "[a](#key=x)"] {
            assert!(!to_safe_html(text).contains("href"), "{text}");
        }
        let image = to_safe_html("![a](https://example.com/a.png)");
        assert!(image.contains(r#"href="https://example.com/a.png""#) && !image.contains("<img"), "{image}");
    }

    #[test]
    fn deep_nesting_is_shown_as_plain_text() {
        assert!(to_safe_html(&">".repeat(100_000)).starts_with("<pre>&gt;&gt;"));
    }
}
