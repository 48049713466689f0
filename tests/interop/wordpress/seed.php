<?php
// Fills a site as its administrator would have, with text that is easily damaged. Gives each thing's id by name.

wp_set_current_user(1);
$text = 'Tom & Jerry\'s "café" 🥐 in C:\new\table';
$blocks = <<<'HTML'
    <!-- wp:paragraph {"placeholder":"\u003cb\u003e \u0026 \u0022more\u0022"} -->
    <p>Rye &amp; spelt & <a href="/?a=1&b=2">more</a> 🥖 \\server\share [gallery ids="1,2"]</p>
    <!-- /wp:paragraph -->

    <!-- wp:html --><script>if (1 < 2 && "a") {}</script><!-- /wp:html -->
    HTML . "\r\n\t ";

$term = fn (string $taxonomy, string $name, array $more = []): int
    => wp_insert_term(wp_slash($name), $taxonomy, wp_slash($more))['term_id'];
$post = fn (string $type, string $status, array $more): int
    => wp_insert_post(wp_slash(['post_type' => $type, 'post_status' => $status] + $more));
$full = ['post_title' => $text, 'post_content' => $blocks, 'post_date' => '2020-01-31 09:00:00'];

$ids = [
    'bread' => $term('category', 'Bread & "rolls" 🥖', ['description' => $text]),
    'cakes' => $term('category', 'Cakes'),
    'rye' => $term('post_tag', 'Rye'),
    'spelt' => $term('post_tag', 'Spelt'),
    'hall' => $term('venue', 'Salle des fêtes 東京'),
    'photo' => $post('attachment', 'inherit', ['post_title' => $text, 'post_mime_type' => 'image/gif']),
    'live' => $post('post', 'publish', $full + ['post_excerpt' => $text]),
    'draft' => $post('post', 'draft', ['post_title' => 'Notes']),
    'page' => $post('page', 'publish', $full),
    'event' => $post('event', 'publish', $full),
];
update_attached_file($ids['photo'], 'front.gif');
wp_set_post_categories($ids['live'], [$ids['cakes'], $ids['bread']]);
wp_set_post_tags($ids['live'], [$ids['spelt'], $ids['rye']]);

update_option('blogname', $text);
update_option('blogdescription', '');
update_option('date_format', 'j \d\e F \d\e Y');
wp_mkdir_p(WP_PLUGIN_DIR . '/banner');
file_put_contents(WP_PLUGIN_DIR . '/banner/main.php', "<?php\n// Plugin Name: Banner\n");

return $ids;
