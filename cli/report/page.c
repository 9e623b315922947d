#include "page.h"

#include <errno.h>

#include "charts.h"
#include "text.h"

static const char head[] = "<!DOCTYPE html>\n<html lang=en><head><meta charset=utf-8>\n"
                           "<meta name=viewport content='width=device-width,initial-scale=1'>\n"
                           "<meta http-equiv=Content-Security-Policy "
                           "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
                           "<title>Roundel report</title>\n";

/* The parts' colours differ in lightness too, for readers who do not tell hues apart. */
static const char style[] =
    ":root{color-scheme:light dark;--page:#f4f5f7;--card:#fff;--ink:#1c2330;--soft:#5d6778;"
    "--line:#dfe3ea}\n"
    "@media(prefers-color-scheme:dark){:root{--page:#14171d;--card:#1e232c;--ink:#e8ebf0;"
    "--soft:#9aa4b5;--line:#343c49}}\n"
    "body{margin:0 auto;padding:24px 20px;max-width:940px;background:var(--page);color:var(--ink);"
    "font:15px/1.45 system-ui,sans-serif;overflow-wrap:anywhere}\n"
    "h1{margin:0;font-size:24px}h2{margin:0 0 8px;font-size:16px}p{margin:4px 0}\n"
    "section{margin-top:12px;padding:14px 18px;background:var(--card);border-radius:8px;"
    "border:1px solid var(--line)}\n"
    ".alarm{border-left:5px solid #d1495b}.calm{border-left:5px solid #2a9d6f}\n"
    ".gain{font-weight:600}.aside{color:var(--soft);font-size:13px}\n"
    ".facts{display:flex;flex-wrap:wrap;column-gap:12px}.facts section{flex:1 1 200px}\n"
    ".facts b{font-size:19px}\n"
    ".legend{display:flex;flex-wrap:wrap;gap:2px 20px;margin-bottom:8px;font-size:13px}\n"
    ".legend svg{width:10px;height:10px;margin-right:6px;border-radius:2px}\n"
    "table{width:100%;border-spacing:0 4px;font-size:13px}\n"
    "th{width:22%;padding-right:12px;text-align:left;font-weight:400}.slowest th{font-weight:700}\n"
    "td{width:1%;padding-left:12px;text-align:right;white-space:nowrap;color:var(--soft)}\n"
    "td.bar{width:auto;padding:0}.bar svg{display:block;width:100%;height:18px;border-radius:3px}\n"
    "#history{display:block}text{fill:var(--soft);font-size:12px}path{stroke:var(--line)}\n"
    ".part0{fill:#f0b13c}.part1{fill:#3573b9}.part2{fill:#d1495b}.part3{fill:#63c5b5}"
    ".part4{fill:#9aa0ab}\n";

static void write_verdicts(html *out, const summary *summary)
{
    for (int i = 0; i < summary->verdicts.count; i++) {
        const verdict *each = &summary->verdicts.items[i];

        html_markup(out, "<section class=%s>", summary->verdicts.has_problem ? "alarm" : "calm");
        html_text(out, "<h2>", each->title, "</h2>");
        html_text(out, "<p>", each->advice, "</p>");
        html_text(out, "<p class=gain>", each->gain_text, "</p></section>\n");
    }
}

static void write_facts(html *out, const summary *summary)
{
    html_markup(out, "<div class=facts>\n");
    for (int i = 0; i < FACT_COUNT; i++) {
        html_text(out, "<section><p class=aside>", summary->facts[i].label, "</p>");
        html_text(out, "<b>", summary->facts[i].value, "</b>");
        html_text(out, "<p class=aside>", summary->facts[i].detail, "</p></section>\n");
    }
    html_markup(out, "</div>\n");
}

static void write_charts(html *out, const profile *profile)
{
    html_markup(out, "<section><h2>Where %s goes</h2><div class=legend>\n",
                profile->totals->has_steps ? "a step's time" : "the time");
    for (int part = 0; part < profile->part_count; part++)
        html_markup(out,
                    "<span><svg><rect class=part%d width='10' height='10'/></svg>"
                    "%s <b>%.0f%%</b></span>\n",
                    part, part_names[part],
                    100 * fraction(profile->mean.of[part], wall_time(&profile->mean)));
    html_markup(out, "</div>\n");
    chart_ranks(out, profile);
    if (profile->most_awaited != NULL) {
        html_markup(out, "<p class=aside>Of the waiting, %.0f%% is for ",
                    100 * fraction(profile->most_awaited->awaited, profile->mean.of[WAITING]));
        html_text(out, "", profile_title(profile, profile->most_awaited).string, ".</p>\n");
    }
    if (profile->totals->has_steps) {
        html_markup(out, "</section><section><h2>Step time over the run</h2>\n");
        chart_history(out, profile);
    }
    if (profile->totals->tensors.count > 0) {
        html_markup(out, "</section><section><h2>The heaviest tensors, with their size and share "
                         "of all bytes</h2>\n");
        chart_tensors(out, profile->totals);
    }
    html_markup(out, "</section>\n");
}

roundel_status page_write(const summary *summary, const char *path, roundel_fault *fault)
{
    html out = {fopen(path, "we"), 0};

    if (out.file == NULL)
        return fail_errno(fault, "cannot write %s", quote(path).string);
    html_markup(&out, "%s<style>\n%s</style></head><body>\n<h1>Roundel report</h1>\n", head, style);
    html_text(&out, "<p>", summary->heading, "</p>\n");
    for (int i = 0; i < summary->caveat_count; i++)
        html_text(&out, "<p class=aside>", summary->caveats[i], "</p>\n");
    write_verdicts(&out, summary);
    write_facts(&out, summary);
    write_charts(&out, summary->profile);
    html_markup(&out, "</body></html>\n");
    if (fclose(out.file) != 0 && out.error == 0)
        out.error = errno;
    if (out.error == 0)
        return ROUNDEL_OK;

    quoted name = quote(path);
    errno = out.error;
    return fail_errno(fault, "cannot write %s", name.string);
}
