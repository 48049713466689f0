<?php
// A must-use plugin with what a client's theme and plugins would add.

add_action('init', function (): void {
    // Neither route can be guessed from its slug.
    $rest = ['public' => true, 'show_in_rest' => true, 'rest_namespace' => 'agency/v1'];
    register_post_type('event', $rest + ['rest_base' => 'diary', 'supports' => ['title', 'editor', 'revisions']]);
    register_taxonomy('venue', 'event', $rest + ['rest_base' => 'places']);
    register_nav_menu('sidebar', 'Sidebar');

    // Plugins publish their keys among the settings, and their own fields on posts.
    $secret = 'planted-secret';
    register_setting('general', 'shop_key', ['type' => 'string', 'show_in_rest' => true, 'default' => $secret]);
    register_rest_field(['post', 'page', 'event'], 'shop_key', ['get_callback' => fn (): string => $secret]);
});

// Stands in for the plugin directory.
add_filter('plugins_api', fn ($result, string $action, object $request): object => (object) [
    'download_link' => dirname(ABSPATH) . "/$request->slug.zip",
    'language_packs' => [],
], 10, 3);
