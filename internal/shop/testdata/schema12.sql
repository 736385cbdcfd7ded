-- A dump of the SQLite database that the demo wrote at schema version 12, after edits, a restock and an order.
BEGIN TRANSACTION;
CREATE TABLE shop_advert (
		id         INTEGER PRIMARY KEY AUTOINCREMENT,
		position   VARCHAR(20)  NOT NULL,
		title      VARCHAR(100) NOT NULL,
		body       VARCHAR(200) NOT NULL,
		sort_order INTEGER      NOT NULL,
		status     SMALLINT     NOT NULL,
		start_time DATETIME       NOT NULL,
		end_time   DATETIME       NOT NULL
	);
INSERT INTO "shop_advert" VALUES(1,'banner','Edited advert','Change anything on the admin page, and watch it change here.',1,0,'2027-01-08 19:34:29+00:00','2037-01-08 19:34:29+00:00');
INSERT INTO "shop_advert" VALUES(2,'banner','Three flash sales are on','Redis admits the buyers, a queue carries their orders, and the database decides.',2,0,'2027-01-08 19:34:29+00:00','2037-01-08 19:34:29+00:00');
INSERT INTO "shop_advert" VALUES(3,'side','Spring tea has arrived','Picked this week, in small tins.',1,0,'2027-01-08 19:34:29+00:00','2037-01-08 19:34:29+00:00');
INSERT INTO "shop_advert" VALUES(4,'side','For two minutes only','This advert came, and will leave, with no write and no job.',2,0,'2027-01-08 19:35:29+00:00','2027-01-08 19:37:29+00:00');
INSERT INTO "shop_advert" VALUES(5,'banner','Festival boxes','Switched off until the season begins.',3,1,'2027-01-08 19:34:29+00:00','2037-01-08 19:34:29+00:00');
CREATE TABLE shop_category (
		id         INTEGER PRIMARY KEY AUTOINCREMENT,
		parent_id  BIGINT      NOT NULL,
		depth      SMALLINT    NOT NULL,
		name       VARCHAR(50) NOT NULL,
		sort_order INTEGER     NOT NULL,
		shown      BOOLEAN     NOT NULL
	);
INSERT INTO "shop_category" VALUES(1,0,1,'Pantry',1,1);
INSERT INTO "shop_category" VALUES(2,0,1,'Drinks',3,1);
INSERT INTO "shop_category" VALUES(3,0,1,'Fresh',2,1);
INSERT INTO "shop_category" VALUES(4,1,2,'Staples',1,1);
INSERT INTO "shop_category" VALUES(5,1,2,'Seasoning',2,1);
INSERT INTO "shop_category" VALUES(6,2,2,'Hot drinks',1,1);
INSERT INTO "shop_category" VALUES(7,3,2,'Produce',1,1);
INSERT INTO "shop_category" VALUES(8,4,3,'Rice',1,1);
INSERT INTO "shop_category" VALUES(9,4,3,'Noodles',2,1);
INSERT INTO "shop_category" VALUES(10,5,3,'Spices',1,1);
INSERT INTO "shop_category" VALUES(11,5,3,'Honey',2,1);
INSERT INTO "shop_category" VALUES(12,6,3,'Tea',1,1);
INSERT INTO "shop_category" VALUES(13,6,3,'Coffee',2,1);
INSERT INTO "shop_category" VALUES(14,7,3,'Fruit',1,1);
INSERT INTO "shop_category" VALUES(15,7,3,'Vegetables',2,1);
INSERT INTO "shop_category" VALUES(16,0,1,'Festival',4,0);
INSERT INTO "shop_category" VALUES(17,16,2,'Mooncakes',1,1);
INSERT INTO "shop_category" VALUES(18,0,1,'Bakery',0,1);
CREATE TABLE shop_order (
		product_id  BIGINT      NOT NULL,
		user_id     BIGINT      NOT NULL,
		id          VARCHAR(64) NOT NULL,
		units       INTEGER     NOT NULL,
		create_time DATETIME      NOT NULL,
		PRIMARY KEY (product_id, user_id, id)
	);
INSERT INTO "shop_order" VALUES(2,2,'2:r1',3,'2027-01-08 19:34:30+00:00');
CREATE TABLE shop_product (
		id          INTEGER PRIMARY KEY AUTOINCREMENT,
		category_id BIGINT       NOT NULL,
		name        VARCHAR(100) NOT NULL,
		icon        VARCHAR(8)   NOT NULL,
		cents       INTEGER      NOT NULL,
		flash       BOOLEAN      NOT NULL,
		stock       BIGINT       NOT NULL,
		sold        BIGINT       NOT NULL
	);
INSERT INTO "shop_product" VALUES(1,12,'Longjing tea, 100 g','🍵',3900,1,10,0);
INSERT INTO "shop_product" VALUES(2,11,'Acacia honey, 500 g','🍯',1990,1,6,3);
INSERT INTO "shop_product" VALUES(3,14,'Peaches, box of six','🍑',990,1,2,0);
INSERT INTO "shop_product" VALUES(4,8,'Short-grain rice, 5 kg','🍚',5800,0,0,0);
INSERT INTO "shop_product" VALUES(5,9,'Wheat noodles, 1 kg','🍜',1280,0,0,0);
INSERT INTO "shop_product" VALUES(6,10,'Dried chillies, 200 g','🌶️',1550,0,0,0);
INSERT INTO "shop_product" VALUES(7,13,'Yunnan coffee, 250 g','☕️',6800,0,0,0);
INSERT INTO "shop_product" VALUES(8,14,'Mandarins, 2 kg','🍊',2200,0,0,0);
INSERT INTO "shop_product" VALUES(9,15,'Bok choy, 500 g','🥬',450,0,0,0);
INSERT INTO "shop_product" VALUES(10,15,'Carrots, 1 kg','🥕',650,0,0,0);
INSERT INTO "shop_product" VALUES(11,10,'Sea salt, 400 g','🧂',600,0,0,0);
INSERT INTO "shop_product" VALUES(12,17,'Lotus mooncakes, four','🥮',8800,0,0,0);
INSERT INTO "shop_product" VALUES(13,18,'Rye bread','📦',1250,0,0,0);
CREATE TABLE shop_province (code INTEGER PRIMARY KEY, name VARCHAR(50) NOT NULL);
INSERT INTO "shop_province" VALUES(11,'北京 Beijing');
INSERT INTO "shop_province" VALUES(12,'天津 Tianjin');
INSERT INTO "shop_province" VALUES(13,'河北 Hebei');
INSERT INTO "shop_province" VALUES(14,'山西 Shanxi');
INSERT INTO "shop_province" VALUES(15,'内蒙古 Inner Mongolia');
INSERT INTO "shop_province" VALUES(21,'辽宁 Liaoning');
INSERT INTO "shop_province" VALUES(22,'吉林 Jilin');
INSERT INTO "shop_province" VALUES(23,'黑龙江 Heilongjiang');
INSERT INTO "shop_province" VALUES(31,'上海 Shanghai');
INSERT INTO "shop_province" VALUES(32,'江苏 Jiangsu');
INSERT INTO "shop_province" VALUES(33,'浙江 Zhejiang');
INSERT INTO "shop_province" VALUES(34,'安徽 Anhui');
INSERT INTO "shop_province" VALUES(35,'福建 Fujian');
INSERT INTO "shop_province" VALUES(36,'江西 Jiangxi');
INSERT INTO "shop_province" VALUES(37,'山东 Shandong');
INSERT INTO "shop_province" VALUES(41,'河南 Henan');
INSERT INTO "shop_province" VALUES(42,'湖北 Hubei');
INSERT INTO "shop_province" VALUES(43,'湖南 Hunan');
INSERT INTO "shop_province" VALUES(44,'广东 Guangdong');
INSERT INTO "shop_province" VALUES(45,'广西 Guangxi');
INSERT INTO "shop_province" VALUES(46,'海南 Hainan');
INSERT INTO "shop_province" VALUES(50,'重庆 Chongqing');
INSERT INTO "shop_province" VALUES(51,'四川 Sichuan');
INSERT INTO "shop_province" VALUES(52,'贵州 Guizhou');
INSERT INTO "shop_province" VALUES(53,'云南 Yunnan');
INSERT INTO "shop_province" VALUES(54,'西藏 Tibet');
INSERT INTO "shop_province" VALUES(61,'陕西 Shaanxi');
INSERT INTO "shop_province" VALUES(62,'甘肃 Gansu');
INSERT INTO "shop_province" VALUES(63,'青海 Qinghai');
INSERT INTO "shop_province" VALUES(64,'宁夏 Ningxia');
INSERT INTO "shop_province" VALUES(65,'新疆 Xinjiang');
CREATE TABLE shop_report (
		token       BIGINT       NOT NULL,
		instance    VARCHAR(300) NOT NULL,
		runs        BIGINT       NOT NULL,
		units       BIGINT       NOT NULL,
		update_time DATETIME       NOT NULL
	);
INSERT INTO "shop_report" VALUES(1799436869390830,'host 127.0.0.1:38383',1,0,'2027-01-08 19:34:29+00:00');
CREATE TABLE shop_restock (id INTEGER PRIMARY KEY AUTOINCREMENT, product_id BIGINT NOT NULL, units INTEGER NOT NULL);
INSERT INTO "shop_restock" VALUES(1,1,10);
INSERT INTO "shop_restock" VALUES(2,2,5);
INSERT INTO "shop_restock" VALUES(3,3,2);
INSERT INTO "shop_restock" VALUES(4,2,4);
CREATE TABLE shop_schema (version INTEGER PRIMARY KEY, database_id VARCHAR(32) NOT NULL);
INSERT INTO "shop_schema" VALUES(1,'us4vqpvnc7');
INSERT INTO "shop_schema" VALUES(2,'us4vqpvnc7');
INSERT INTO "shop_schema" VALUES(3,'us4vqpvnc7');
INSERT INTO "shop_schema" VALUES(4,'us4vqpvnc7');
INSERT INTO "shop_schema" VALUES(5,'us4vqpvnc7');
INSERT INTO "shop_schema" VALUES(6,'us4vqpvnc7');
INSERT INTO "shop_schema" VALUES(7,'us4vqpvnc7');
INSERT INTO "shop_schema" VALUES(8,'us4vqpvnc7');
INSERT INTO "shop_schema" VALUES(9,'us4vqpvnc7');
INSERT INTO "shop_schema" VALUES(10,'us4vqpvnc7');
INSERT INTO "shop_schema" VALUES(11,'us4vqpvnc7');
INSERT INTO "shop_schema" VALUES(12,'us4vqpvnc7');
CREATE TABLE shop_trial (
		run     VARCHAR(32) NOT NULL,
		id      INTEGER     NOT NULL,
		amount  INTEGER     NOT NULL,
		created BIGINT      NOT NULL,
		PRIMARY KEY (run, id)
	);
CREATE TABLE shop_user (
		id   INTEGER PRIMARY KEY AUTOINCREMENT,
		name VARCHAR(30) NOT NULL UNIQUE,
		role VARCHAR(10) NOT NULL
	);
INSERT INTO "shop_user" VALUES(1,'admin','admin');
INSERT INTO "shop_user" VALUES(2,'buyer1','buyer');
INSERT INTO "shop_user" VALUES(3,'buyer2','buyer');
INSERT INTO "shop_user" VALUES(4,'buyer3','buyer');
INSERT INTO "shop_user" VALUES(5,'carol','admin');
CREATE TABLE sys_dict_type (
		dict_id     INTEGER PRIMARY KEY AUTOINCREMENT,
		dict_name   VARCHAR(100) NOT NULL,
		dict_type   VARCHAR(100) NOT NULL UNIQUE,
		status      SMALLINT     NOT NULL,
		remark      VARCHAR(500) NOT NULL,
		create_by   VARCHAR(64)  NOT NULL,
		create_time DATETIME       NOT NULL,
		update_by   VARCHAR(64)  NOT NULL,
		update_time DATETIME       NOT NULL
	);
INSERT INTO "sys_dict_type" VALUES(1,'用户性别','sys_user_sex',0,'edited 已改','admin','2027-01-08 19:34:29+00:00','anonymous','2027-01-08 19:34:29+00:00');
INSERT INTO "sys_dict_type" VALUES(2,'账号状态','sys_account_status',0,'正常、冻结、已注销','admin','2027-01-08 19:34:29+00:00','admin','2027-01-08 19:34:29+00:00');
INSERT INTO "sys_dict_type" VALUES(3,'会员等级','shop_member_level',0,'普通、白银、黄金','admin','2027-01-08 19:34:29+00:00','admin','2027-01-08 19:34:29+00:00');
INSERT INTO "sys_dict_type" VALUES(4,'商品分类','shop_product_category',0,'粮油、调味、零食、饮品','admin','2027-01-08 19:34:29+00:00','admin','2027-01-08 19:34:29+00:00');
INSERT INTO "sys_dict_type" VALUES(5,'计量单位','shop_unit',0,'件、袋、瓶、千克','admin','2027-01-08 19:34:29+00:00','admin','2027-01-08 19:34:29+00:00');
INSERT INTO "sys_dict_type" VALUES(6,'订单状态','shop_order_status',0,'待付款、待发货、已完成','admin','2027-01-08 19:34:29+00:00','admin','2027-01-08 19:34:29+00:00');
INSERT INTO "sys_dict_type" VALUES(7,'支付方式','shop_payment_method',0,'银行卡、余额、货到付款','admin','2027-01-08 19:34:29+00:00','admin','2027-01-08 19:34:29+00:00');
INSERT INTO "sys_dict_type" VALUES(8,'配送方式','shop_delivery_method',0,'快递、同城、自提','admin','2027-01-08 19:34:29+00:00','admin','2027-01-08 19:34:29+00:00');
INSERT INTO "sys_dict_type" VALUES(9,'退货原因','shop_return_reason',0,'破损、错发、不再需要','admin','2027-01-08 19:34:29+00:00','admin','2027-01-08 19:34:29+00:00');
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('sys_dict_type',10);
INSERT INTO "sqlite_sequence" VALUES('shop_user',5);
INSERT INTO "sqlite_sequence" VALUES('shop_product',13);
INSERT INTO "sqlite_sequence" VALUES('shop_restock',4);
INSERT INTO "sqlite_sequence" VALUES('shop_category',18);
INSERT INTO "sqlite_sequence" VALUES('shop_advert',5);
COMMIT;
