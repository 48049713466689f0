//! Telling which presets fit a server, from what the policies say of their plugins.

use url::Url;

use super::spec::route_of;
use crate::policy::{Library, Plugin, PluginServer};

fn is_at(server: &PluginServer, route: &str) -> bool {
    if server.route.ends_with('/') { route.starts_with(&server.route) } else { route == server.route }
}

/// The plugin's server that a URL is, by its route.
pub fn known_server<'a>(library: &'a Library, url: &Url) -> Option<(&'a Plugin, &'a PluginServer)> {
    let route = route_of(url)?;
    library
        .plugins()
        .find_map(|(_, plugin)| Some((plugin, plugin.servers.iter().find(|server| is_at(server, &route))?)))
}

/// The policies for the server at `url`, which lists tools or abilities of these names. The one that is part
/// of every site's layer is left out.
pub fn presets_for<'a>(library: &'a Library, url: &Url, names: &[String]) -> Vec<(&'a str, &'a Plugin)> {
    let known = known_server(library, url).map(|(plugin, _)| plugin);
    let is_here = |plugin: &Plugin| {
        known.is_some_and(|known| std::ptr::eq(known, plugin)) || names.iter().any(|name| plugin.has_tool(name))
    };
    library.plugins().filter(|(name, plugin)| *name != Library::WORDPRESS && is_here(plugin)).collect()
}
